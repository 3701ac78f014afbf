"""The origin of the frames in a `selftest.npz`, determined without importing NumPy."""

from pathlib import Path
from zipfile import BadZipFile, ZipFile

SYNTHESIZED_MARKER = "synthesized"
"""The name of an array that the files of release 0.2.0, which hold calibration images, do not have."""


def is_synthesized(path: Path) -> bool:
    """Return whether `file` is readable and is marked as holding only synthesized frames."""
    try:
        with ZipFile(path) as archive:
            return f"{SYNTHESIZED_MARKER}.npy" in archive.namelist()
    except OSError, BadZipFile:
        return False
