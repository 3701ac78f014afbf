"""A path that carries the bit depth of its image set to wherever the image is decoded or hashed."""

import hashlib
import os
from pathlib import Path
from typing import Any


class ImagePath(Path):
    """The path of an image with 16-bit samples, of which its set uses the low `bit_depth` bits.

    Paths derived from it, such as `parent` or `resolve()`, are plain `Path` objects.
    """

    def __init__(self, path: str | os.PathLike[str], bit_depth: int) -> None:
        super().__init__(path)
        self.bit_depth = bit_depth

    def with_segments(self, *segments: str | os.PathLike[str]) -> Any:
        return Path(*segments)

    def __reduce__(self) -> tuple[Any, ...]:
        return ImagePath, (str(self), self.bit_depth)


def copy_bit_depth(source: Path, destination: Path) -> Path:
    """Return `destination`, which is a copy of the image `source`, with the bit depth of `source`."""
    return ImagePath(destination, source.bit_depth) if isinstance(source, ImagePath) else destination


def add_bit_depth_to_digest(digest: str, path: Path) -> str:
    """Return the file's `digest`, combined with its bit depth if that is below 16, for use in cache keys."""
    if not isinstance(path, ImagePath) or path.bit_depth == 16:
        return digest
    return hashlib.sha256(f"{digest} {path.bit_depth}".encode()).hexdigest()
