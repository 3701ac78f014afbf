import pytest

from converter.common.error_codes import ErrorCode
from converter.common.text import escape_unprintable, find_listed_path, read_anchors, read_class_names
from tests.common.assertions import assert_input_error


@pytest.fixture
def save_file(tmp_path):
    def save_text(text, encoding="utf-8"):
        (tmp_path / "file").write_bytes(text.encode(encoding))
        return tmp_path / "file"

    return save_text


@pytest.mark.parametrize(
    "text",
    [
        "traffic light\n汽车",
        "\ufefftraffic light \t\r\n\r\n汽车\r\n\r\n",
        "traffic light\r汽车\r",
        "\ufefftraffic light\n\ufeff汽车\n",
        "traffic light\xa0\n汽车\u3000\n",
    ],
)
def test_class_lists_as_users_save_them(save_file, text):
    assert read_class_names(save_file(text)) == ["traffic light", "汽车"]


@pytest.mark.parametrize(
    "text",
    [
        "10,14,  23.5,27",
        "\ufeff10,14, 23.5,27, \r\n\r\n",
        "10 14\n23.5 27\n",
        "[(10, 14), (23.5, 27)]",
        "1.0e+01\t14\t2.35e1\t27",
        "anchors = 10,14,  23.5,27",
        "10\uff0c14\uff0c 23.5\uff0c27",
    ],
)
def test_anchor_files_as_users_save_them(save_file, text):
    assert read_anchors(save_file(text)) == [(10, 14), (23.5, 27)]


@pytest.mark.parametrize(
    ("read", "text", "encoding", "code", "cause"),
    [
        (read_class_names, "person\n", "utf-16", ErrorCode.FILE_UNREADABLE, "not UTF-8"),
        (read_class_names, "person\n", "utf-16-le", ErrorCode.FILE_UNREADABLE, "not UTF-8"),
        (read_class_names, "汽车\n", "gbk", ErrorCode.FILE_UNREADABLE, "not UTF-8"),
        (read_class_names, " \n", "utf-8", ErrorCode.CONFIG_SYNTAX, "is empty"),
        (read_anchors, "10,14, 23", "utf-8", ErrorCode.CONFIG_SYNTAX, "3 numbers"),
        (read_anchors, "10,-14", "utf-8", ErrorCode.CONFIG_SYNTAX, "'-14'"),
        (read_anchors, "10,0", "utf-8", ErrorCode.CONFIG_SYNTAX, "'0'"),
        (read_anchors, "10,1e999", "utf-8", ErrorCode.CONFIG_SYNTAX, "'1e999'"),
        (read_anchors, "10,5;14,5\n23,5;27,5", "utf-8", ErrorCode.CONFIG_SYNTAX, "commas and semicolons"),
        pytest.param(
            read_anchors, "1," * 40_000, "utf-8", ErrorCode.LIMIT_EXCEEDED, "limit of 64 KiB", id="large"
        ),
    ],
)
def test_a_bad_file_names_the_cause(save_file, read, text, encoding, code, cause):
    with assert_input_error(code, cause):
        read(save_file(text, encoding))


def test_printable_shows_controls_and_keeps_the_rest():
    assert escape_unprintable("街 é\x1b[2J\n\u202e\udcff") == r"街 é\x1b[2J\n\u202e\udcff"


@pytest.mark.parametrize(
    ("list_path", "path_text", "expected"),
    [
        ("darknet/data/train.txt", "data/obj/a.jpg", "darknet/data/obj/a.jpg"),
        ("darknet/cfg/obj.data", "data\\obj.names", "darknet/data/obj.names"),
        ("cvat/train.txt", "data/obj_train_data/a.jpg", "cvat/obj_train_data/a.jpg"),
        ("cvat/obj.data", "data/obj.names", "cvat/obj.names"),
        ("roboflow/data.yaml", "../valid/a.jpg", "roboflow/valid/a.jpg"),
        ("set/val.txt", "/content/set/images/a.jpg", "set/images/a.jpg"),
    ],
)
def test_listed_files_are_resolved_as_tools_write_their_paths(list_path, path_text, expected, tmp_path):
    for path in (tmp_path / list_path, tmp_path / expected):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert find_listed_path(tmp_path / list_path, path_text) == tmp_path / expected


def test_a_same_named_file_is_not_taken_for_a_listed_file(tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "a.jpg").touch()
    assert find_listed_path(tmp_path / "val.txt", "gone/a.jpg") is None
    assert find_listed_path(tmp_path / "set" / "val.txt", "a.jpg") is None
