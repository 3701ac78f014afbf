"""Detect a model's format, and list its files. Imports no NumPy."""

import glob
import mmap
import re
import shlex
from pathlib import Path
from typing import Literal

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.common.urls import is_url

ModelFormat = Literal[
    "keras", "darknet", "checkpoint", "saved_model", "graph_def", "onnx", "openvino", "tflite"
]

_FORMAT_BY_SUFFIX: dict[str, ModelFormat] = {
    ".h5": "keras",
    ".hdf5": "keras",
    ".keras": "keras",
    ".weights": "darknet",
    ".backup": "darknet",
    ".index": "checkpoint",
    ".pb": "graph_def",
    ".onnx": "onnx",
    ".xml": "openvino",
    ".tflite": "tflite",
}
_MAIN_SUFFIX_BY_COMPANION = {".cfg": ".weights", ".bin": ".xml"}
_PYTORCH_SUFFIXES = (".pt", ".pth", ".torchscript", ".ckpt", ".pkl", ".safetensors")
_OTHER_RUNTIMES = {
    ".engine": "TensorRT",
    ".trt": "TensorRT",
    ".param": "ncnn",
    ".mnn": "MNN",
    ".mlmodel": "Core ML",
    ".caffemodel": "Caffe",
    ".pdmodel": "PaddlePaddle",
    ".pdparams": "PaddlePaddle",
}
_HDF5_SIGNATURE = b"\x89HDF"
_REMEDY = (
    "Give a Keras .h5 or .keras, Darknet .weights, TensorFlow checkpoint, SavedModel directory, "
    "frozen .pb, .onnx, .tflite, or OpenVINO .xml."
)


def locate_model(path: Path) -> tuple[ModelFormat, Path]:
    """Return the format and the main file or directory of the model that `path` belongs to."""
    path = path.absolute()
    index = Path(re.sub(r"\.(data-\d+-of-\d+|meta)$", "", str(path)) + ".index")
    if index.is_file():
        path = index
    if not path.exists():
        if is_url(str(path)):
            raise InputError(
                "The model is a URL, but a local file is required.",
                "Download it and name the file. A config's `model` may be an https URL, with `sha256`.",
                ErrorCode.MODEL_FORMAT,
            )
        raise InputError(
            t"The model {path} does not exist.",
            "Check the path; it is relative to the config.",
            ErrorCode.FILE_UNREADABLE,
        )
    if path.is_dir() or path.name == "saved_model.pb":
        directory = path if path.is_dir() else path.parent
        if not (directory / "saved_model.pb").is_file():
            raise InputError(
                t"The model {path} is a directory with no saved_model.pb in it.",
                _REMEDY,
                ErrorCode.MODEL_FORMAT,
            )
        return "saved_model", directory
    suffix = path.suffix.lower()
    if suffix in _MAIN_SUFFIX_BY_COMPANION:
        return locate_model(_find_companion_file(path, _MAIN_SUFFIX_BY_COMPANION[suffix]))
    header = _read_header(path)
    if not header:
        raise InputError(t"The model {path} is empty.", "Copy or download it again.", ErrorCode.MODEL_CORRUPT)
    if header.startswith((b"version https://git-lfs", b"<!doctype html", b"<html")):
        raise InputError(
            t"{path} is a {'Git LFS pointer' if b'git-lfs' in header else 'web page'}, not the model.",
            "Fetch the file itself: `git lfs pull`, or the URL of the raw file.",
            ErrorCode.MODEL_CORRUPT,
        )
    if header.startswith(_HDF5_SIGNATURE.lower()):
        return "keras", path
    if suffix not in _FORMAT_BY_SUFFIX:
        raise _create_format_error(path)
    return _FORMAT_BY_SUFFIX[suffix], path


def _create_format_error(path: Path) -> InputError:
    """Return the error for an unsupported format, which it names if the suffix is known."""
    suffix = path.suffix.lower()
    if suffix in _PYTORCH_SUFFIXES:
        file = shlex.quote(path.name)
        return InputError(
            t"{path} is a PyTorch file ({suffix}), which cannot be opened without the code that trained it.",
            f"Export it to ONNX and give that. Ultralytics: yolo export model={file} format=onnx; "
            f"YOLOv5 and YOLOv7: python export.py --weights {file} (v5: add --include onnx); "
            f"YOLOX: python tools/export_onnx.py -f EXPERIMENT.py -c {file}",
            ErrorCode.MODEL_FORMAT,
        )
    if suffix == ".rknn":
        return InputError(
            t"{path} is an .rknn file, which is already compiled for a chip. It is what a build writes.",
            "Give the float model that it was made from. `yolo2rknn inspect` describes a built file.",
            ErrorCode.MODEL_FORMAT,
        )
    if suffix in _OTHER_RUNTIMES:
        return InputError(
            t"{path} is a model for {_OTHER_RUNTIMES[suffix]}, which cannot be converted.",
            "Export the trained model to ONNX, and give that.",
            ErrorCode.MODEL_FORMAT,
        )
    return InputError(
        t"The model {path} is in no format that can be converted.", _REMEDY, ErrorCode.MODEL_FORMAT
    )


def list_model_files(path: Path, architecture: Path | str | None = None) -> list[Path]:
    """Return every file that the conversion of this model reads."""
    kind, path = locate_model(path)
    files = [path]
    if kind == "darknet":
        files.append(find_darknet_cfg(path, architecture))
    elif kind == "openvino":
        files.append(find_openvino_weights(path))
    elif kind == "checkpoint":
        files += _list_shards(path)
    elif kind == "saved_model":
        files = [path / "saved_model.pb"]
        if (index := path / "variables" / "variables.index").is_file():
            files += [index, *_list_shards(index)]
    elif kind == "onnx":
        files += _list_external_data(path)
    if kind in ("openvino", "saved_model"):  # Where Ultralytics writes the class names.
        files += filter(Path.is_file, [files[0].with_name("metadata.yaml")])
    if isinstance(architecture, Path) and architecture not in files:
        files.append(_require_file(architecture, "architecture"))
    return files


def find_darknet_cfg(weights: Path, architecture: Path | str | None = None) -> Path:
    """Return `architecture`, or else the cfg named like `weights` without a suffix such as `_final`."""
    if isinstance(architecture, Path):
        return _require_file(architecture, "architecture")
    trained_from = weights.with_name(re.sub(r"_(final|last|best|\d+)$", "", weights.stem) + ".cfg")
    if not weights.with_suffix(".cfg").exists() and trained_from.is_file():
        return trained_from
    return _find_companion_file(weights, ".cfg")


def find_openvino_weights(xml: Path) -> Path:
    return _find_companion_file(xml, ".bin")


def _read_header(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(64).lstrip().lower() or file.read(1)
    except OSError as error:
        raise InputError(
            t"Cannot read the model {path}: {error.strerror}.", "Check the path.", ErrorCode.FILE_UNREADABLE
        ) from error


def _find_companion_file(path: Path, suffix: str) -> Path:
    for companion in (path.with_suffix(suffix), path.with_suffix(suffix.upper())):
        if companion.is_file():
            return companion
    raise InputError(
        t"{path} needs {path.with_suffix(suffix).name} beside it, and there is none.",
        f"Put the model's {suffix} file in that directory, under that name.",
        ErrorCode.MODEL_FORMAT,
    )


def _require_file(path: Path, description: str) -> Path:
    if not path.is_file():
        raise InputError(
            t"The {description} {path} does not exist.",
            "Check the path, or copy the file there.",
            ErrorCode.FILE_UNREADABLE,
        )
    return path


def _list_shards(index: Path) -> list[Path]:
    shards = sorted(index.parent.glob(f"{glob.escape(index.stem)}.data-?????-of-?????"))
    if not shards or len(shards) < int(shards[0].name[-5:]):
        raise InputError(
            t"{index} lacks one or more of its {index.stem}.data-* files.",
            "Copy them with it: they hold the weights.",
            ErrorCode.MODEL_FORMAT,
        )
    return shards


def _list_external_data(path: Path) -> list[Path]:
    """Find external data files by scanning for `location` entries, without importing onnx."""
    names = set()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for match in re.finditer(rb"\x0a\x08location\x12([\x80-\xff]?)([\x00-\x7f])", data):
            low, high = match.groups()
            length = (low[0] & 0x7F) + (high[0] << 7) if low else high[0]
            names.add(data[match.end() : match.end() + length].decode(errors="replace"))
    if any(Path(name).is_absolute() or ".." in Path(name).parts for name in names):
        raise InputError(
            t"{path} names weights outside its directory.",
            "Save it again with its data beside it.",
            ErrorCode.MODEL_FORMAT,
        )
    return [_require_file(path.parent / name, "ONNX data file") for name in sorted(names)]
