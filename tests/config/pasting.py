"""Pasting printed lines into a config, as a user does."""

import re


def paste_lines(text, lines):
    """Replace the top-level key of each line, or append the line if the text lacks that key."""
    for line in lines.splitlines():
        key = re.escape(line.partition(":")[0])
        text = re.sub(rf"(?m)^{key}:.*\n( .*\n)*", "", text) + f"{line}\n"
    return text
