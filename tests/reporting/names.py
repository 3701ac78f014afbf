"""A name that is markup in every form of the report, and how it should read there."""

SPECIAL_NAME = '"><i>a</i>&amp;|*b*`c`[red][d](e)]]>{{f}}:smile:\\\x1b[2J\n#g'
ESCAPED_NAME = SPECIAL_NAME.replace("\x1b", r"\x1b").replace("\n", r"\n")
