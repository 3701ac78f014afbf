from pathlib import Path

import pytest

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.config import load_config
from converter.config.schema import ConfigSection
from tests.common.assertions import assert_input_error

VALID_CONFIG = """\
name: mine
model: models/mine.h5
targets: [rv1126b]
input: {width: 416, height: 256}
classes: [person, no, 7]
verify:
  score_floor: 1e-3
"""


@pytest.fixture
def load(tmp_path):
    def load_text(text, encoding="utf-8"):
        (tmp_path / "config.yaml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "config.yaml")

    return load_text


def test_defaults_and_paths(load, tmp_path):
    config = load(VALID_CONFIG)
    assert config.model == tmp_path / "models/mine.h5"
    assert config.classes == ["person", "no", "7"]
    assert (config.input.size_wh, config.input.color, config.input.std) == (
        (416, 256),
        None,
        None,
    )
    assert (config.quantize.method, config.verify.score_floor, config.verify.max_drift) == (
        "tuned",
        0.001,
        25,
    )


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + VALID_CONFIG,
        VALID_CONFIG.replace("\n", "\r\n"),
        VALID_CONFIG.replace("\n", "  \n\n"),
        VALID_CONFIG.replace("\n", "\t\n"),
        VALID_CONFIG.replace("models/", "models\\"),
        VALID_CONFIG.replace("[rv1126b]", "RV1126B"),
        VALID_CONFIG.replace(" ", "\xa0"),
        "---\n" + VALID_CONFIG + "quantize:\n",
    ],
)
def test_as_users_save_it(load, text):
    assert load(text) == load(VALID_CONFIG)


def test_an_appended_dotted_key_overrides_only_that_key(load):
    config = load(VALID_CONFIG + "input.width: 512\npostprocess.class_scores: {person: 0.15}\n")
    assert (config.input.size_wh, config.postprocess.class_scores) == ((512, 256), {"person": 0.15})
    with assert_input_error(ErrorCode.CONFIG_INVALID, key="input.widht", suggestion="input.width"):
        load(VALID_CONFIG + "input.widht: 512")


def test_consumer_defaults_to_native_and_must_be_registered(load):
    assert load(VALID_CONFIG).consumer == "native"
    with assert_input_error(ErrorCode.CONFIG_INVALID, "'native'", key="consumer"):
        load(VALID_CONFIG + "consumer: other")


def test_class_and_anchor_files(load, tmp_path):
    (tmp_path / "names.txt").write_bytes("\ufeffperson \r\n\r\n自行车\r\n".encode())
    (tmp_path / "anchors.txt").write_text("10,14,  23,27\n")
    config = load(VALID_CONFIG.replace("[person, no, 7]", "names.txt") + "anchors: anchors.txt")
    assert (config.classes, config.anchors) == (["person", "自行车"], [(10, 14), (23, 27)])


@pytest.mark.parametrize(
    ("text", "code", "expected_text"),
    [
        (
            VALID_CONFIG.replace("targets", "targts"),
            ErrorCode.CONFIG_INVALID,
            "unknown key targts.\nDid you mean targets?",
        ),
        (VALID_CONFIG + "  max_drfit: 3", ErrorCode.CONFIG_INVALID, "Did you mean verify.max_drift?"),
        (VALID_CONFIG + "color: bgr", ErrorCode.CONFIG_INVALID, "Did you mean input.color?"),
        (VALID_CONFIG.replace("targets: [rv1126b]", ""), ErrorCode.CONFIG_INVALID, "targets is missing"),
        (VALID_CONFIG.replace("rv1126b", "rv1162b"), ErrorCode.UNKNOWN_TARGET, "Did you mean rv1126b"),
        (VALID_CONFIG.replace("rv1126b", "rk2118"), ErrorCode.UNKNOWN_TARGET, "no 8-bit mode"),
        (
            VALID_CONFIG + "name: other",
            ErrorCode.CONFIG_SYNTAX,
            "line 8 is not valid YAML: found duplicate key",
        ),
        (VALID_CONFIG.replace("  score", "\tscore"), ErrorCode.CONFIG_SYNTAX, "line 7"),
        (VALID_CONFIG.replace("mine\n", "../mine\n"), ErrorCode.CONFIG_INVALID, "no slash"),
        (VALID_CONFIG.replace(", height: 256", ""), ErrorCode.CONFIG_INVALID, "both width and height"),
        (
            VALID_CONFIG.replace("416", "100000"),
            ErrorCode.CONFIG_INVALID,
            "input.width should be less than or equal to 4096",
        ),
        (VALID_CONFIG.replace("416", "true"), ErrorCode.CONFIG_INVALID, "input.width"),
        (VALID_CONFIG.replace("256}", "256, std: [1, 2]}"), ErrorCode.CONFIG_INVALID, "one number or three"),
        (VALID_CONFIG.replace("1e-3", "0.5"), ErrorCode.CONFIG_INVALID, "no higher than postprocess.score"),
        (VALID_CONFIG + "  max_drift: .nan", ErrorCode.CONFIG_INVALID, "verify.max_drift"),
        (
            VALID_CONFIG.replace("models/mine.h5", "https://example.com/m.h5"),
            ErrorCode.CONFIG_INVALID,
            "sha256 is required",
        ),
        (
            VALID_CONFIG.replace("models/mine.h5", "http://me:secret@example.com/m.h5"),
            ErrorCode.CONFIG_INVALID,
            "https URL",
        ),
        (VALID_CONFIG + "input.width:512\n\n", ErrorCode.CONFIG_SYNTAX, "line 8 "),
        (VALID_CONFIG.replace("name: mine", "name:"), ErrorCode.CONFIG_INVALID, "name has no value"),
        (VALID_CONFIG + "masks: FILL_IN", ErrorCode.CONFIG_INVALID, "FILL_IN for: masks"),
        ("", ErrorCode.CONFIG_SYNTAX, "contains no keys"),
        (VALID_CONFIG.replace("[person, no, 7]", "80"), ErrorCode.CONFIG_INVALID, "not their number"),
        (VALID_CONFIG + "#" * 200_000, ErrorCode.LIMIT_EXCEEDED, "larger than the limit"),
        ("a: " + "[" * 5000, ErrorCode.LIMIT_EXCEEDED, "nests deeper"),
        ("a: &a [*a]", ErrorCode.LIMIT_EXCEEDED, "nests deeper"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(12)),
            ErrorCode.LIMIT_EXCEEDED,
            "expands to",
        ),
    ],
    ids=lambda value: value[:24] if "name: mine" not in value else "",
)
def test_a_mistake_is_named(load, text, code, expected_text):
    with assert_input_error(code) as error:
        load(text)
    assert expected_text in str(error.value) and "secret" not in str(error.value)


def test_other_encodings_are_named(load):
    with assert_input_error(ErrorCode.FILE_UNREADABLE, "UTF-8"):
        load(VALID_CONFIG, "utf-16")


@pytest.mark.parametrize(
    "preset", sorted(Path(__file__).parents[2].glob("configs/*.yaml")), ids=lambda path: path.name
)
def test_presets_load(preset):
    assert load_config(preset).targets


def test_names_that_look_like_numbers_stay_as_written(load, tmp_path):
    (tmp_path / "data.yaml").write_text("nc: 5\nnames: {1: 7, 0: 007, 2: 1e3, 3: True, 4: 2024-01-05}")
    config = load(
        "name: 1.10\nmodel: 0012\ntargets: rv1126b\nclasses: data.yaml\n"
        "keep_classes: {01: [007, 7], 1e3: 1e3}\n"
        "postprocess: {class_scores: {01: .5}, objectness_only: false}\ninput: {pad: 0x72}\n"
        "verify: {class_map: {1.1: 7, 1.10: 007}}"
    )
    assert (config.name, config.model.name, config.input.pad) == ("1.10", "0012", 114)
    assert config.classes == ["007", "7", "1e3", "True", "2024-01-05"]
    assert config.keep_classes == {"01": ["007", "7"], "1e3": ["1e3"]}
    assert (config.postprocess.class_scores, config.postprocess.objectness_only) == ({"01": 0.5}, False)
    assert config.verify.class_map == {"1.1": "7", "1.10": "007"}


@pytest.mark.parametrize(
    "address",
    [
        "https://me:secret@example.com/a",
        "HTTPS://example.com/secret/a",
        "s3://me:secret@bucket/a",
        "me:secret@example.com/a",
        "example.com/a?token=secret",
    ],
)
@pytest.mark.parametrize(
    "text",
    [
        VALID_CONFIG + "model: @",
        VALID_CONFIG.replace("models/mine.h5", "@") + "model: other.h5",
        VALID_CONFIG.replace("models/mine.h5", "@"),
        VALID_CONFIG.replace("models/mine.h5", "@: x"),
        VALID_CONFIG.replace("[person, no, 7]", "@"),
        VALID_CONFIG.replace("person", "'@'"),
        VALID_CONFIG.replace("rv1126b", "'@'"),
        *(
            VALID_CONFIG + f"{key}: @"
            for key in ("architecture", "anchors", "sha256", "modle", "  labels", "  baseline")
        ),
        VALID_CONFIG + "calibration: {images: '@'}",
        VALID_CONFIG + "@: []",
        VALID_CONFIG + "@: 1\n@: 2",
        VALID_CONFIG + "anchors: !@ 1",
    ],
    ids=lambda text: "",
)
def test_a_url_is_redacted_from_errors(load, text, address):
    with pytest.raises(InputError) as error:
        load(text.replace("@", address))
    assert "secret" not in str(error.value.to_json())


@pytest.mark.parametrize(
    ("name", "content", "expected_text"),
    [
        ("a.rknn", b"RKNN\0" * 50_000, "is an .rknn file"),
        ("a.onnx", b"\x08\xff", "is a model, not a config.\nWrite a config with: yolo2rknn init"),
        ("a.cfg", b"[net]\nwidth=1", "is a model"),
        ("a.MP4", b"\0\0", "is a video"),
        ("data.yaml", b"train: a\nnames: [b]", "is a dataset's data.yaml"),
    ],
    ids=lambda value: "",
)
def test_another_file_is_named_for_what_it_is(name, content, expected_text, tmp_path):
    (tmp_path / name).write_bytes(content)
    with assert_input_error(ErrorCode.CONFIG_SYNTAX, expected_text):
        load_config(tmp_path / name)


def test_every_key_has_a_one_line_description():
    for section in ConfigSection.__subclasses__():
        for name, field in section.model_fields.items():
            assert field.description and "\n" not in field.description, name
