"""Searching every byte below a directory for private data, also inside base64 and zip archives."""

import base64
import io
import re
import zipfile

IMAGE_SIGNATURES = {"JPEG": b"JFIF\0", "PNG": b"\x89PNG\r\n"}


def iterate_payloads(content):
    """Yield `content`, which for a database includes its free pages, and everything encoded in it."""
    yield content
    if content.startswith(b"PK\3\4"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            for name in archive.namelist():
                yield from iterate_payloads(archive.read(name))
    for encoded in re.findall(rb"[A-Za-z0-9+/]{100,}", content):
        yield base64.b64decode(encoded[: len(encoded) // 4 * 4])


def find_marks(directory, marks):
    """Return (mark name, relative path) for each byte string of `marks` in a file's content or path."""
    matches = set()
    for path in filter(lambda path: path.is_file(), directory.rglob("*")):
        name = str(path.relative_to(directory))
        for payload in (name.encode(), *iterate_payloads(path.read_bytes())):
            matches |= {(mark, name) for mark, pattern in marks.items() if pattern in payload}
    return matches
