import pytest

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.frontends.files import list_model_files
from tests.frontends.converting import expect_input_error

CHECKPOINT = ["a[1].tf.index", "a[1].tf.data-00000-of-00002", "a[1].tf.data-00001-of-00002"]
SAVED = ["s/saved_model.pb", "s/variables/variables.index", "s/variables/variables.data-00000-of-00001"]


def create_files(directory, names, content=b"data"):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return [directory / name for name in names]


@pytest.mark.parametrize(
    ("model_name", "names"),
    [
        ("a.H5", ["a.H5"]),
        ("a.tflite", ["a.tflite"]),
        ("a.weights", ["a.weights", "a.cfg"]),
        ("a.cfg", ["a.weights", "a.cfg"]),
        ("a_4000.weights", ["a_4000.weights", "a.cfg"]),
        ("a.xml", ["a.xml", "a.bin"]),
        ("a.bin", ["a.xml", "a.bin"]),
        *((model_name, CHECKPOINT) for model_name in ("a[1].tf", *CHECKPOINT)),
        ("a.xml", ["a.xml", "a.bin", "metadata.yaml"]),
        ("s", SAVED),
        ("s", [*SAVED, "s/metadata.yaml"]),
        ("s/saved_model.pb", SAVED),
    ],
)
def test_all_files_of_a_model(model_name, names, tmp_path):
    files = create_files(tmp_path, names)
    assert list_model_files(tmp_path / model_name) == files


def test_the_architecture_counts(tmp_path):
    weights, json, darknet, cfg = create_files(tmp_path, ["a.h5", "a.json", "b.weights", "other.cfg"])
    assert list_model_files(weights, json) == [weights, json]
    assert list_model_files(weights, "yolov3") == [weights]
    assert list_model_files(darknet, cfg) == [darknet, cfg]


@pytest.mark.parametrize(
    ("names", "content", "cause"),
    [
        (["a.weights"], b"data", r"needs a\.cfg"),
        (["a.xml"], b"data", r"needs a\.bin"),
        (CHECKPOINT[:2], b"data", "lacks one or more"),
        (["a.zip"], b"data", "no format"),
        (["my best.pt"], b"PK", "(?s)PyTorch.*yolo export model='my best.pt' format=onnx"),
        (["a.ckpt"], b"PK", "PyTorch"),
        (["a.rknn"], b"RKNN", "already compiled"),
        (["a.engine"], b"data", "TensorRT"),
        (["a.h5"], b"", "is empty"),
        (["a.h5"], b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (["a.h5"], b"\n<!DOCTYPE html>", "web page"),
    ],
)
def test_errors_name_the_cause(names, content, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        list_model_files(create_files(tmp_path, names, content)[0])


def test_a_missing_model_and_a_directory(tmp_path):
    with expect_input_error(ErrorCode.FILE_UNREADABLE):
        list_model_files(tmp_path / "a.h5")
    with expect_input_error(ErrorCode.MODEL_FORMAT, r"no saved_model\.pb"):
        list_model_files(tmp_path)
