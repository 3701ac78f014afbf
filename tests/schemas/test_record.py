import pytest

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.schemas.manifest import Manifest
from converter.schemas.record import load_record
from converter.schemas.report import Report


@pytest.mark.parametrize("record_type", [Manifest, Report])
@pytest.mark.parametrize(
    ("content", "code"),
    [
        (None, ErrorCode.BUILD_MISSING),
        (b"{", ErrorCode.BUILD_CORRUPT),
        (b"\xff[]", ErrorCode.BUILD_CORRUPT),
        (b'{"format": "two"}', ErrorCode.BUILD_CORRUPT),
        (b'{"format": 1, "tools": {"yolo2rknn": "0.2.0"}}', ErrorCode.BUILD_CORRUPT),
        (b'{"format": 1, "tools": {"yolo2rknn": "10.0.0"}}', ErrorCode.BUILD_NEWER),
        (b'{"format": 2}', ErrorCode.BUILD_NEWER),
    ],
)
def test_missing_corrupt_and_newer_records_have_distinct_codes(tmp_path, record_type, content, code):
    if content is not None:
        (tmp_path / "record.json").write_bytes(content)
    with pytest.raises(InputError) as caught:
        load_record(tmp_path / "record.json", record_type)
    assert caught.value.code is code
