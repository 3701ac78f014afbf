"""Recognizing URLs in user input, so that no message shows a password or token."""

import re

_URL_PATTERN = re.compile(
    r"[a-z0-9]{2}://|\b(https?|ftp|s3):[/\\]|(^|/)[^/\s:]+:[^/\s]+@[\w.:-]+/|\?[\w-]+=", re.I
)
"""A scheme (a path keeps only one of its slashes), a password before a host, or a query."""


def is_url(text: str) -> bool:
    return bool(_URL_PATTERN.search(text))


def redact_urls(message: str) -> str:
    """Return `message` with its URLs redacted, except those already shortened to `host/.../name`."""
    return re.sub(
        r"\S+",
        lambda word: "<address>" if is_url(word[0]) and "/.../" not in word[0] else word[0],
        message,
    )
