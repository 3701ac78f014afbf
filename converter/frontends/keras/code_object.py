"""Parse a code object that Python 2.7 to 3.15 marshalled.

The bytes are never passed to `marshal`, and no executable code object is created.
"""

import base64
import struct
from dataclasses import dataclass
from typing import Any

_MAX_NESTING_DEPTH = 50
_FLAG_REF = 0x80
_CO_FAST_FREE = 0x80
_SINGLETONS = {"N": None, "T": True, "F": False, ".": ...}


@dataclass(frozen=True)
class CodeObject:
    """The fields of a CPython code object that determine what it computes."""

    name: str
    argument_count: int
    instructions: bytes
    constants: tuple[Any, ...]
    names: tuple[str, ...]
    local_names: tuple[str, ...]
    """Indexed by LOAD_FAST. The parameters come first."""
    cell_names: tuple[str, ...]
    """Indexed by LOAD_DEREF."""
    free_names: tuple[str, ...]
    """The variables of the closure, in the order of its values."""
    has_localsplus: bool
    """True for the layout of Python 3.11 and later."""


class _MarshalError(Exception):
    """The data is truncated or is not in a supported marshal format."""


def parse_code_object(encoded: str) -> CodeObject | None:
    """Parse the `code` string of a Keras Lambda. Return None if it is not a supported code object."""
    try:
        # Keras before 2.1 stored the bytes as escapes.
        data = base64.b64decode(encoded) if encoded.isascii() else encoded.encode("raw_unicode_escape")
    except ValueError:
        return None
    try:
        value = _MarshalReader(data).read_value(depth=0)
    except _MarshalError:
        return None
    return value if isinstance(value, CodeObject) else None


class _MarshalReader:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.offset = 0
        self.references: dict[int, Any] = {}
        self.reference_count = 0
        self.interned_strings: list[str] = []

    def read_bytes(self, count: int) -> bytes:
        if not 0 <= count <= len(self.data) - self.offset:
            raise _MarshalError(f"cannot read {count} bytes at offset {self.offset}")
        self.offset += count
        return self.data[self.offset - count : self.offset]

    def read_int32(self) -> int:
        return int.from_bytes(self.read_bytes(4), "little", signed=True)

    def read_value(self, depth: int) -> Any:
        if depth > _MAX_NESTING_DEPTH:
            raise _MarshalError(f"nesting depth exceeds {_MAX_NESTING_DEPTH}")
        (tag,) = self.read_bytes(1)
        if not tag & _FLAG_REF:
            return self.read_payload(chr(tag), depth + 1)
        index = self.reference_count
        self.reference_count += 1
        self.references[index] = self.read_payload(chr(tag & ~_FLAG_REF), depth + 1)
        return self.references[index]

    def read_payload(self, type_code: str, depth: int) -> Any:
        if type_code in _SINGLETONS:
            return _SINGLETONS[type_code]
        match type_code:
            case "i":
                return self.read_int32()
            case "g":
                return struct.unpack("<d", self.read_bytes(8))[0]
            case "r":
                if (index := self.read_int32()) not in self.references:
                    raise _MarshalError(f"undefined reference {index}")
                return self.references[index]
            case "R":  # Python 2.7's reference to an interned string.
                if not 0 <= (index := self.read_int32()) < len(self.interned_strings):
                    raise _MarshalError(f"undefined string {index}")
                return self.interned_strings[index]
            case ":":
                return slice(*(self.read_value(depth) for _ in range(3)))
            case "c":
                return self.read_code_object(depth)
        length = self.read_bytes(1)[0] if type_code in "zZ)" else self.read_int32()
        if type_code in "()>":
            items = [self.read_value(depth) for _ in range(length)]
            return items if type_code == ">" else tuple(items)  # A frozenset must not pass as a tuple.
        if type_code == "s":
            return self.read_bytes(length)
        if type_code == "t":
            self.interned_strings.append(self.read_bytes(length).decode(errors="replace"))
            return self.interned_strings[-1]
        if type_code in "zZaAu":
            return self.read_bytes(length).decode(errors="replace")
        raise _MarshalError(f"unsupported type code {type_code!r}")

    def read_code_object(self, depth: int) -> CodeObject:
        argument_count = self.read_int32()
        # The instructions follow four integers in Python 2.7, six in 3.8 to 3.10, and otherwise five.
        self.read_bytes(12)
        if self.data[self.offset : self.offset + 1] != b"s":
            self.read_bytes(8 if self.data[self.offset + 8 : self.offset + 9] in (b"s", b"\xf3") else 4)
        instructions, constants, names, local_names, fifth, sixth, seventh, eighth = (
            self.read_value(depth) for _ in range(8)
        )
        has_localsplus = isinstance(fifth, bytes)
        self.read_bytes(4)  # co_firstlineno
        for _ in range(1 + has_localsplus):  # The line table, and since 3.11 the exception table.
            self.read_value(depth)
        local_names = _validate_names(local_names)
        if has_localsplus:  # co_localspluskinds, co_filename, co_name, co_qualname
            name, cell_names = seventh, local_names
            free_names = tuple(n for n, kind in zip(local_names, fifth, strict=False) if kind & _CO_FAST_FREE)
        else:  # co_freevars, co_cellvars, co_filename, co_name
            name, free_names = eighth, _validate_names(fifth)
            cell_names = _validate_names(sixth) + free_names
        if isinstance(name, bytes):  # Python 2.7 does not intern "<lambda>".
            name = name.decode(errors="replace")
        if not (isinstance(name, str) and isinstance(instructions, bytes) and isinstance(constants, tuple)):
            raise _MarshalError("co_name, co_code or co_consts has the wrong type")
        return CodeObject(
            name=name,
            argument_count=argument_count,
            instructions=instructions,
            constants=constants,
            names=_validate_names(names),
            local_names=local_names,
            cell_names=cell_names,
            free_names=free_names,
            has_localsplus=has_localsplus,
        )


def _validate_names(value: Any) -> tuple[str, ...]:
    if not (isinstance(value, tuple) and all(isinstance(item, str) for item in value)):
        raise _MarshalError("expected a tuple of names")
    return value
