"""The CPython instructions that a recognizable Lambda consists of, for each Python version."""

from typing import NamedTuple

# Each cell is the opcode, plus the number of inline cache entries that follow the instruction.
# The values are those of `opcode.opmap` and `opcode._inline_cache_entries` in that version.
_OPCODE_TABLE = """
name                               2.7-3.5   3.6-3.10  3.11      3.12      3.13      3.14      3.15
RESUME                             -         -         151       151       149       128       128+1
COPY_FREE_VARS                     -         -         149       149       62        60        58
NOP                                9         9         9         9         30        27        25
PUSH_NULL                          -         -         2         2         34        33        31
PRECALL                            -         -         166+1     -         -         -         -
LOAD_CONST                         100       100       100       100       83        82        81
LOAD_SMALL_INT                     -         -         -         -         -         94        93
LOAD_COMMON_CONSTANT               -         -         -         -         -         81        80
LOAD_FAST                          124       124       124       124       85        84        83
LOAD_FAST_BORROW                   -         -         -         -         -         86        85
LOAD_FAST_LOAD_FAST                -         -         -         -         88        89        88
LOAD_FAST_BORROW_LOAD_FAST_BORROW  -         -         -         -         -         87        86
LOAD_DEREF                         136       136       137       137       84        83        82
STORE_FAST                         125       125       125       125       110       112       111
STORE_FAST_LOAD_FAST               -         -         -         -         111       113       112
LOAD_GLOBAL                        116       116       116+5     116+4     91+4      92+4      91+4
LOAD_ATTR                          106       106       106+4     106+9     82+9      80+9      79+9
LOAD_METHOD                        -         160       160+10    -         -         -         -
IMPORT_NAME                        108       108       108       108       75        73        72
UNARY_NEGATIVE                     11        11        11        11        42        41        39
BINARY_OP                          -         -         122+1     122+1     45+1      44+5      42+5
BINARY_ADD                         23        23        -         -         -         -         -
BINARY_MULTIPLY                    20        20        -         -         -         -         -
BINARY_SUBTRACT                    24        24        -         -         -         -         -
BINARY_POWER                       19        19        -         -         -         -         -
BINARY_DIVIDE                      21        -         -         -         -         -         -
BINARY_TRUE_DIVIDE                 27        27        -         -         -         -         -
BINARY_SUBSCR                      25        25        25+4      25+1      5+1       -         -
BUILD_SLICE                        133       133       133       133       50        49        47
BUILD_TUPLE                        102       102       102       102       52        51        49
KW_NAMES                           -         -         172       172       -         -         -
CALL                               -         -         171+4     171+3     53+3      52+3      50+3
CALL_KW                            -         -         -         -         57        55+3      53+3
CALL_FUNCTION                      131       131       -         -         -         -         -
CALL_FUNCTION_KW                   -         141       -         -         -         -         -
CALL_METHOD                        -         161       -         -         -         -         -
RETURN_VALUE                       83        83        83        83        36        35        33
"""


class Opcode(NamedTuple):
    name: str
    cache_count: int


class InstructionSet(NamedTuple):
    min_version: tuple[int, ...]
    opcodes: dict[int, Opcode]


def _parse_instruction_sets() -> list[InstructionSet]:
    header, *rows = (line.split() for line in _OPCODE_TABLE.strip().splitlines())
    instruction_sets = []
    for column, version_range in enumerate(header[1:], start=1):
        version = tuple(map(int, version_range.partition("-")[0].split(".")))
        opcodes = {}
        for row in rows:
            number, _, cache_count = row[column].partition("+")
            if number != "-":
                opcodes[int(number)] = Opcode(row[0], int(cache_count or 0))
        if version == (3, 14):
            # On Windows, Keras replaces each backslash byte with a slash, and 3.14's LOAD_GLOBAL is that
            # byte. The slash's own instruction, BUILD_MAP, has no cache entries, so it is still rejected.
            opcodes[ord("/")] = opcodes[ord("\\")]
        instruction_sets.append(InstructionSet(version, opcodes))
    return instruction_sets


INSTRUCTION_SETS = _parse_instruction_sets()
