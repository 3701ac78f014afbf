"""Finding image and video files, and decoding images as 8-bit RGB."""

import logging
import os
import re
import struct
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.common.text import find_listed_path, format_names, read_data_lines
from converter.dataset.image_path import ImagePath
from converter.dataset.samples import (
    SampleRange,
    decode_samples,
    get_declared_bit_depth,
    has_16_bit_samples,
    infer_bit_depth,
    measure_sample_range,
)

if TYPE_CHECKING:
    import numpy as np
    from PIL.Image import Image

log = logging.getLogger(__name__)

IMAGE_SUFFIXES = frozenset(".jpg .jpeg .jfif .png .bmp .webp .tif .tiff .ppm .pgm .heic .heif .avif".split())
VIDEO_SUFFIXES = frozenset(
    ".mp4 .m4v .mov .3gp .mkv .webm .avi .ts .mts .m2ts .mpg .mpeg .flv .wmv .asf .dav .mjpeg .mjpg "
    ".h264 .264 .avc .h265 .265 .hevc".split()
)
MAX_PIXELS = 80_000_000
MAX_LIST_BYTES = 1 << 28
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "PPM", "GIF", "AVIF", "HEIF")
_SIDECAR_SUFFIXES = frozenset(
    ".txt .xml .json .yaml .yml .csv .names .labels .data .cache .md .db .ini .xmp .aae".split()
)
"""Label and metadata files, which are skipped without a warning."""
_IGNORED_NAME = re.compile(r"(?s)\..*|__MACOSX|@eaDir|\$RECYCLE\.BIN|System Volume Information|lost\+found")
_WIDTH_TAG, _HEIGHT_TAG, _ORIENTATION_TAG = 256, 257, 274
_TRANSPOSE_BY_ORIENTATION = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}

warnings.filterwarnings("ignore", message="Image size .* exceeds limit")  # MAX_PIXELS is enforced instead.
warnings.filterwarnings("ignore", module=r"PIL\.TiffImagePlugin")  # Corrupt EXIF data.


@dataclass(frozen=True)
class ImageFile:
    path: Path
    name: str
    """The path relative to the set's common directory, with forward slashes and non-UTF-8 bytes escaped."""


def find_images(source: Path, key: str = "images") -> list[ImageFile]:
    """Return the images that `find_media` finds. Raise InputError if it finds only videos."""
    if images := find_media(source, key)[0]:
        return images
    raise InputError(t"{key}: {source} contains only video.", "Give still images here.", ErrorCode.NO_IMAGES)


def find_media(
    source: Path, key: str = "images", *, report_skipped: bool = True
) -> tuple[list[ImageFile], list[Path]]:
    """Return the images and the videos in a directory tree or a list file, each sorted by name.

    `source` may also be one image or video. Messages name `key`, the config key or option that gave it.
    """
    if not source.exists():
        remedy = "Give a video, a directory of images, or a file that lists them."
        raise InputError(t"{key}: {source} does not exist.", remedy, ErrorCode.FILE_UNREADABLE)
    media_suffixes = IMAGE_SUFFIXES | VIDEO_SUFFIXES
    skipped_counts: Counter[str] = Counter()
    if source.is_dir():
        files = list(walk_files(source))
        paths = [path for path in files if path.suffix.lower() in media_suffixes]
        expected_suffixes = media_suffixes | _SIDECAR_SUFFIXES
        skipped_counts.update(
            suffix for path in files if (suffix := path.suffix.lower()) not in expected_suffixes
        )
    elif source.suffix.lower() in media_suffixes:
        paths = [source]
    else:
        paths = list(dict.fromkeys(_read_image_list(source)))
    skipped = format_names(
        [f"{count} {suffix or 'with no suffix'}" for suffix, count in skipped_counts.most_common()]
    )
    if not paths:
        raise InputError(
            t"{key}: {source} contains no images or videos"
            + (t", only other files: {skipped}." if skipped_counts else t"."),
            f"Add images or videos: {', '.join(sorted(IMAGE_SUFFIXES) + sorted(VIDEO_SUFFIXES))}.",
            ErrorCode.NO_IMAGES,
        )
    if skipped_counts and report_skipped:
        log.warning("%s: skipped files that cannot be read as images or videos: %s.", key, skipped)
    videos = sorted(path for path in paths if path.suffix.lower() in VIDEO_SUFFIXES)
    paths = [path for path in paths if path.suffix.lower() not in VIDEO_SUFFIXES]
    names = get_relative_names(paths, source if source.is_dir() else None)
    return sorted(map(ImageFile, paths, names, strict=True), key=lambda image: image.name), videos


def get_relative_names(paths: list[Path], root: Path | None = None) -> list[str]:
    """Return each path relative to `root`, by default their common directory, in the form of `name`."""
    if not paths:
        return []
    root_depth = len((root or Path(os.path.commonpath([path.parent for path in paths]))).parts)
    return [
        os.fsencode("/".join(path.parts[root_depth:])).decode(errors="backslashreplace") for path in paths
    ]


def walk_files(directory: Path) -> Iterator[Path]:
    """Yield the non-hidden files in a directory tree in a fixed order. Symbolic links are followed once."""
    pending, visited = [directory], set()
    while pending:
        directory = pending.pop()
        if (real_path := directory.resolve()) in visited:
            continue
        visited.add(real_path)
        try:
            entries = [entry for entry in os.scandir(directory) if not _IGNORED_NAME.fullmatch(entry.name)]
            entries.sort(key=lambda entry: entry.name)
            pending += [directory / entry.name for entry in reversed(entries) if entry.is_dir()]
        except OSError as error:
            cause = t"Cannot read {error.filename}: {error.strerror}."
            raise InputError(cause, "Check its permissions.", ErrorCode.FILE_UNREADABLE) from error
        yield from (directory / entry.name for entry in entries if not entry.is_dir())


def _read_image_list(list_path: Path) -> Iterator[Path]:
    for line_number, line in read_data_lines(list_path, "image list", MAX_LIST_BYTES):
        path = find_listed_path(list_path, line.strip('"'))
        if path is None or not path.is_file():
            raise InputError(
                t"{list_path}, line {line_number}: there is no image at {line[:300]}.",
                "Write one path per line, absolute or relative to the list file.",
                ErrorCode.FILE_UNREADABLE,
            )
        yield path.parent.resolve() / path.name if ".." in path.parts else path


@cache
def _register_heif() -> None:
    from pillow_heif import register_heif_opener

    register_heif_opener()


@contextmanager
def _open_image(path: Path) -> Iterator[Image]:
    from PIL import Image, UnidentifiedImageError

    _register_heif()
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        cause = t"The image {path} has over {MAX_PIXELS // 10**6} million pixels."
        raise InputError(cause, "Scale it down.", ErrorCode.LIMIT_EXCEEDED) from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        reason = "it is in no supported format" if isinstance(error, UnidentifiedImageError) else error
        cause = t"Cannot read the image {path}: {reason}."
        raise InputError(cause, "Replace or remove it.", ErrorCode.IMAGE_UNREADABLE) from error


def _get_orientation(image: Image) -> int:
    """Return the EXIF orientation, 1 to 8. Corrupt EXIF data counts as upright, as in a viewer."""
    from PIL.Image import Image

    try:
        value = Image.getexif(image).get(_ORIENTATION_TAG, 1)  # PNG's override would decode the whole file.
    except SyntaxError, ValueError, struct.error:
        return 1
    return int(value) if value in range(1, 9) else 1


def _decode_upright_rgb(image: Image, path: Path) -> np.ndarray:
    import numpy as np
    from PIL.Image import Transpose, fromarray

    # Both decoders apply a TIFF's orientation themselves.
    transpose = None if image.format == "TIFF" else _TRANSPOSE_BY_ORIENTATION.get(_get_orientation(image))
    if (is_16_bit := has_16_bit_samples(image)) or image.mode.startswith(("I", "F")):
        samples = decode_samples(image, path)
        if not is_16_bit:
            bit_depth = get_declared_bit_depth(image)
        elif isinstance(path, ImagePath):
            bit_depth = path.bit_depth
        else:
            bit_depth = infer_bit_depth([measure_sample_range(samples)])
        pixels = (samples >> (bit_depth - 8)).astype(np.uint8)
        image = fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if transpose:
        image = image.transpose(Transpose[transpose])
    if image.mode == "P":
        image = image.convert("RGBA")
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def is_16_bit_image(path: Path) -> bool:
    """Return whether the image has 16-bit samples. An unreadable file is reported when it is decoded."""
    try:
        with _open_image(path) as image:
            return has_16_bit_samples(image)
    except InputError:
        return False


def load_sample_range(path: Path) -> SampleRange:
    with _open_image(path) as image:
        return measure_sample_range(decode_samples(image, path))


def load_image(path: Path) -> np.ndarray:
    """Return height x width x 3 uint8 RGB, with the EXIF orientation applied and alpha dropped.

    16-bit samples are read at the bit depth of an `ImagePath`; with a plain `path` the image is a set of one.
    """
    with _open_image(path) as image:
        return _decode_upright_rgb(image, path)


def load_preview(path: Path) -> np.ndarray:
    """Decode an image as upright RGB, a JPEG at down to an eighth of its size, which is much faster."""
    with _open_image(path) as image:
        image.draft(None, (32, 32))
        return _decode_upright_rgb(image, path)


def read_image_header(path: Path) -> tuple[tuple[int, int], int]:
    """Return the upright (width, height) and the EXIF orientation, without decoding the pixels."""
    with _open_image(path) as image:
        orientation = _get_orientation(image)
        width, height = image.size
        if image.format == "TIFF":  # Whether its `size` is already transposed depends on Pillow's version.
            tags = image.getexif()
            width, height = tags[_WIDTH_TAG], tags[_HEIGHT_TAG]
        return ((height, width) if orientation >= 5 else (width, height)), orientation


def read_image_size(path: Path) -> tuple[int, int]:
    """Return the upright (width, height)."""
    return read_image_header(path)[0]
