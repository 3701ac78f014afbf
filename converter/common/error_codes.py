"""The stable code of each kind of error. docs/troubleshooting.md is generated from this table."""

from enum import StrEnum
from typing import Self


class ErrorCode(StrEnum):
    """A code, with a one-line description."""

    description: str

    def __new__(cls, code: str, description: str = "") -> Self:
        member = str.__new__(cls, code)
        member._value_, member.description = code, description
        return member

    INVALID_OPTION = "invalid-option", "A command-line option is wrong, or contradicts another"
    FILE_UNREADABLE = "file-unreadable", "An input file is missing or cannot be read"
    LIMIT_EXCEEDED = "limit-exceeded", "An input is past a stated limit"
    CONFIG_SYNTAX = "config-syntax", "The config, or a class or anchor file, cannot be parsed"
    CONFIG_INVALID = "config-invalid", "A config key is unknown, missing or has a wrong value"
    CONFIG_MISMATCH = "config-mismatch", "The config contradicts the model, or lacks what the model omits"
    UNKNOWN_TARGET = "unknown-target", "No supported chip has that name"
    TARGET_UNSUPPORTED = "target-unsupported", "The chip, toolkit or engine lacks a requested feature"
    DOWNLOAD_FAILED = "download-failed", "The model's URL cannot be fetched"
    DIGEST_MISMATCH = "digest-mismatch", "The model does not have the config's `sha256`"
    MODEL_FORMAT = "model-format", "The file is in no supported format, or a companion file is missing"
    MODEL_CORRUPT = "model-corrupt", "The model file is truncated or malformed"
    MODEL_QUANTIZED = "model-quantized", "The model is already quantized"
    MODEL_INPUT = "model-input", "The model does not take one image of a supported shape"
    WEIGHTS_MISMATCH = "weights-mismatch", "The weights do not fit the architecture"
    UNSUPPORTED_OPERATOR = "unsupported-operator", "A layer cannot be converted, or the chip lacks it"
    UNSUPPORTED_HEAD = "unsupported-head", "The model is no detector with a supported head format"
    PARITY_FAILED = "parity-failed", "The ONNX model's outputs differ from the source's"
    NO_IMAGES = "no-images", "An image set is empty or too small"
    IMAGE_UNREADABLE = "image-unreadable", "An image or video cannot be decoded"
    LABELS_INVALID = "labels-invalid", "A label file is malformed or in no supported format"
    LABELS_MISMATCH = "labels-mismatch", "The labels do not match the images or the classes"
    INSUFFICIENT_EVIDENCE = "insufficient-evidence", "The float model finds too few objects to verify"
    OUTPUT_CONFLICT = "output-conflict", "An output path holds a file that yolo2rknn did not write"
    OUTPUT_LOCKED = "output-locked", "Another run is using the output directory"
    BUILD_MISSING = "build-missing", "There is no build, manifest or report at that path"
    BUILD_CORRUPT = "build-corrupt", "A stored file was modified or is malformed"
    BUILD_NEWER = "build-newer", "A later release of yolo2rknn wrote the file"
    BUILD_STALE = "build-stale", "The build is not of the current model, images, config or toolkit"
    SIMULATOR_MISMATCH = "simulator-mismatch", "This processor's simulator does not reproduce the build"
    ENVIRONMENT_FAILED = "environment-failed", "The toolkit's environment cannot be created"
    TOOLKIT_MISSING = "toolkit-missing", "The required toolkit release is not available"
    LIBRARY_MISSING = "library-missing", "A library or an optional extra is not installed"
    WORKER_FAILED = "worker-failed", "The toolkit or a model reader failed, crashed or timed out"
    BOARD_UNAVAILABLE = "board-unavailable", "No board answers, or it rejects the file"
    CLUSTER_FAILED = "cluster-failed", "The Dask cluster is unreachable or runs other versions"
    SYSTEM_ERROR = "system-error", "The disk, the memory or another system resource failed"
    INTERRUPTED = "interrupted", "The run was stopped"
    INTERNAL_ERROR = "internal-error", "A bug in yolo2rknn"
