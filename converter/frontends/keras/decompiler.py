"""Decompile straight-line bytecode to the expression that it returns, without executing it.

A Keras file does not record its Python version, and opcodes collide between versions. The bytecode is
therefore decoded with every instruction set. A decoding is valid only if each opcode is in that set, each
inline cache has that version's length, and the stack balances. All valid decodings must agree.
"""

import ast
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any

from converter.frontends.keras.code_object import CodeObject
from converter.frontends.keras.opcodes import INSTRUCTION_SETS, InstructionSet

INPUT_NAME = "<x>"
"""The first parameter in a decompiled expression. It is not an identifier, so no global can equal it."""

_MAX_NODE_COUNT = 100
_HAVE_ARGUMENT = 90
_OPERATORS = {
    "BINARY_ADD": ast.Add,
    "BINARY_SUBTRACT": ast.Sub,
    "BINARY_MULTIPLY": ast.Mult,
    "BINARY_POWER": ast.Pow,
    "BINARY_DIVIDE": ast.Div,
    "BINARY_TRUE_DIVIDE": ast.Div,
}
_BINARY_OP_NAMES = {0: "ADD", 5: "MULTIPLY", 8: "POWER", 10: "SUBTRACT", 11: "TRUE_DIVIDE", 26: "SUBSCR"}
_COMMON_CONSTANTS = {7: None, 9: True, 10: False, 11: -1}


class _DecodeError(Exception):
    """The bytecode is not a supported expression in this instruction set."""


def decompile_expression(code: CodeObject, variables: Mapping[str, Any]) -> str | None:
    """Return the source of the expression that `code` returns, or None if it is unsupported or ambiguous.

    `variables` holds the values of the other parameters and of the closure, which are inlined as are
    local variables. Integral floats are written as integers.
    """
    expressions = set()
    for instruction_set in INSTRUCTION_SETS:
        if code.has_localsplus == (instruction_set.min_version >= (3, 11)):
            try:
                expressions.add(ast.unparse(_Decompiler(code, variables, instruction_set).build_expression()))
            except _DecodeError:
                continue
    return expressions.pop() if len(expressions) == 1 else None


class _Decompiler:
    """A stack of AST nodes. The NULL and `self` slots of CPython's calling convention are omitted."""

    def __init__(self, code: CodeObject, variables: Mapping[str, Any], instructions: InstructionSet) -> None:
        self.code = code
        self.variables = variables
        self.version, self.opcodes = instructions
        self.stack: list[ast.expr] = []
        self.keyword_names: list[str] = []
        self.assigned: dict[str, ast.expr] = {}
        if code.argument_count > 0:
            self.assigned[_get_item(code.local_names, 0)] = ast.Name(INPUT_NAME)

    def build_expression(self) -> ast.expr:
        instructions = self.iterate_instructions()
        for name, argument in instructions:
            if name == "RETURN_VALUE":
                if len(self.stack) == 1 and next(instructions, None) is None:
                    return self.stack[0]
                break
            self.apply_instruction(name, argument)
        raise _DecodeError("the code does not end by returning its only stack item")

    def iterate_instructions(self) -> Iterator[tuple[str, int]]:
        data, offset = self.code.instructions, 0
        while offset < len(data):
            if data[offset] not in self.opcodes:
                raise _DecodeError(f"unsupported opcode {data[offset]}")
            name, cache_count = self.opcodes[data[offset]]
            # Before Python 3.6 an argument has two bytes, and low opcodes have none.
            argument_size = 1 if self.version >= (3, 6) else 2 * (data[offset] >= _HAVE_ARGUMENT)
            cache_start = offset + 1 + argument_size
            end = cache_start + 2 * cache_count
            if end > len(data) or any(data[cache_start:end]):
                raise _DecodeError(f"{name} is not followed by {cache_count} cache entries")
            yield name, int.from_bytes(data[offset + 1 : cache_start], "little")
            offset = end

    def apply_instruction(self, name: str, argument: int) -> None:
        code = self.code
        match name:
            case "RESUME" | "COPY_FREE_VARS" | "NOP" | "PUSH_NULL" | "PRECALL":
                pass
            case "LOAD_CONST":
                self.push_node(_build_constant(_get_item(code.constants, argument)))
            case "LOAD_SMALL_INT":
                self.push_node(ast.Constant(argument))
            case "LOAD_COMMON_CONSTANT" if argument in _COMMON_CONSTANTS:
                self.push_node(ast.Constant(_COMMON_CONSTANTS[argument]))
            case "LOAD_FAST" | "LOAD_FAST_BORROW":
                self.load_variable(_get_item(code.local_names, argument))
            case "LOAD_DEREF":
                self.load_variable(_get_item(code.cell_names, argument))
            case "STORE_FAST":
                self.assigned[_get_item(code.local_names, argument)] = self.pop_nodes(1)[0]
            case "LOAD_FAST_LOAD_FAST" | "LOAD_FAST_BORROW_LOAD_FAST_BORROW" | "STORE_FAST_LOAD_FAST":
                self.apply_instruction("STORE_FAST" if "STORE" in name else "LOAD_FAST", argument >> 4)
                self.apply_instruction("LOAD_FAST", argument & 15)
            case "LOAD_GLOBAL":
                self.push_node(ast.Name(self.get_name(argument >> (self.version >= (3, 11)))))
            case "LOAD_ATTR" | "LOAD_METHOD":
                attribute = self.get_name(argument >> (self.version >= (3, 12)))
                self.push_node(ast.Attribute(self.pop_nodes(1)[0], attribute))
            case "IMPORT_NAME":
                self.pop_nodes(2)
                self.push_node(ast.Name(self.get_name(argument >> (2 if self.version >= (3, 15) else 0))))
            case "BINARY_OP" if argument in _BINARY_OP_NAMES:
                self.apply_instruction(f"BINARY_{_BINARY_OP_NAMES[argument]}", 0)
            case "UNARY_NEGATIVE":
                self.push_node(ast.UnaryOp(ast.USub(), self.pop_nodes(1)[0]))
            case _ if name in _OPERATORS:
                left, right = self.pop_nodes(2)
                self.push_node(ast.BinOp(left, _OPERATORS[name](), right))
            case "BINARY_SUBSCR":
                value, index = self.pop_nodes(2)
                self.push_node(ast.Subscript(value, index))
            case "BUILD_SLICE" if argument in (2, 3):
                self.push_node(_build_slice(self.pop_nodes(argument)))
            case "BUILD_TUPLE":
                self.push_node(ast.Tuple(self.pop_nodes(argument)))
            case "KW_NAMES":
                self.keyword_names = _get_keyword_names(_build_constant(_get_item(code.constants, argument)))
            case "CALL_KW" | "CALL_FUNCTION_KW":
                self.keyword_names = _get_keyword_names(self.pop_nodes(1)[0])
                self.build_call(argument)
            case "CALL_FUNCTION" if argument > 0xFF:  # Before Python 3.6: (name, value) pairs on the stack.
                keyword_count, positional_count = divmod(argument, 0x100)
                items = self.pop_nodes(2 * keyword_count)
                self.keyword_names = _get_keyword_names(ast.Tuple(items[::2]))
                self.stack += items[1::2]
                self.build_call(positional_count + keyword_count)
            case "CALL" | "CALL_FUNCTION" | "CALL_METHOD":
                self.build_call(argument)
            case _:
                raise _DecodeError(f"unsupported argument {argument} of {name}")

    def get_name(self, index: int) -> str:
        if not (name := _get_item(self.code.names, index)).isidentifier():
            raise _DecodeError(f"{name!r} is not an identifier")
        return name

    def load_variable(self, name: str) -> None:
        if name in self.assigned:
            self.push_node(self.assigned[name])
        elif name in self.variables:
            self.push_node(_build_scalar(self.variables[name]))
        else:
            raise _DecodeError(f"the variable {name!r} has no stored value")

    def build_call(self, argument_count: int) -> None:
        function, *arguments = self.pop_nodes(argument_count + 1)
        positional_count = argument_count - len(self.keyword_names)
        if positional_count < 0:
            raise _DecodeError(f"{len(self.keyword_names)} keywords for {argument_count} arguments")
        keywords = sorted(
            zip(self.keyword_names, arguments[positional_count:], strict=True), key=itemgetter(0)
        )
        self.keyword_names = []
        self.push_node(ast.Call(function, arguments[:positional_count], [ast.keyword(*k) for k in keywords]))

    def push_node(self, node: ast.expr) -> None:
        # Inlining local variables can double the expression with each statement.
        if any(islice(ast.walk(node), _MAX_NODE_COUNT, None)):
            raise _DecodeError(f"the expression has more than {_MAX_NODE_COUNT} nodes")
        self.stack.append(node)

    def pop_nodes(self, count: int) -> list[ast.expr]:
        if count > len(self.stack):
            raise _DecodeError("stack underflow")
        return [self.stack.pop() for _ in range(count)][::-1]


def _get_item[Item](items: Sequence[Item], index: int) -> Item:
    if index >= len(items):
        raise _DecodeError(f"index {index} is out of range for {len(items)} items")
    return items[index]


def _build_constant(value: Any, allow_tuple: bool = True) -> ast.expr:
    if isinstance(value, tuple) and allow_tuple:
        return ast.Tuple([_build_constant(item, allow_tuple=False) for item in value])
    if isinstance(value, slice):
        return _build_slice([_build_scalar(bound) for bound in (value.start, value.stop, value.step)])
    return _build_scalar(value)


def _build_scalar(value: Any) -> ast.expr:
    if isinstance(value, int | float) and abs(value) < 2**31:
        return ast.Constant(int(value) if isinstance(value, float) and value.is_integer() else value)
    if value is None or value is ... or isinstance(value, str):
        return ast.Constant(value)
    raise _DecodeError(f"unsupported constant of type {type(value).__name__}")


def _build_slice(bounds: Sequence[ast.expr]) -> ast.expr:
    return ast.Slice(*(None if isinstance(b, ast.Constant) and b.value is None else b for b in bounds))


def _get_keyword_names(node: ast.expr) -> list[str]:
    if isinstance(node, ast.Tuple):
        values = [item.value for item in node.elts if isinstance(item, ast.Constant)]
        names = [value for value in values if isinstance(value, str) and value.isidentifier()]
        if len(names) == len(node.elts):
            return names
    raise _DecodeError("the keyword names are not a tuple of identifiers")
