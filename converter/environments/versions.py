"""The versions of the libraries that results depend on."""

import importlib.metadata
import platform
from contextlib import suppress
from functools import cache

_LIBRARIES = (
    "av h5py keras numpy onnx onnxruntime opencv-python opencv-python-headless openvino pillow pillow-heif "
    "scipy tensorflow tensorflow-cpu tf-keras tf2onnx torch"
)


@cache
def get_library_versions() -> dict[str, str]:
    """Return the versions of Python and of this environment's numerical libraries, without importing them."""
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES.split():
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions
