"""Identify the activation that a decompiled expression computes, by its values at sample points.

The expression is interpreted with the NumPy functions of the tables here. No stored code is executed.
"""

import ast
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from converter.frontends.keras.decompiler import INPUT_NAME

_INPUT_IDENTIFIER = "_lambda_input_"
_SAMPLES = np.outer([-1, 1], np.geomspace(0.01, 300, 200))


def _apply_relu(x: Any, alpha: Any = 0, max_value: Any = None) -> Any:
    return np.where(x > 0, np.clip(x, None, max_value), alpha * x)


_ACTIVATIONS: dict[str, Callable[..., Any]] = {
    "linear": lambda x: x,
    "relu": _apply_relu,
    "relu6": lambda x: np.clip(x, 0, 6),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "softplus": lambda x: np.logaddexp(x, 0),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "swish": lambda x: x / (1 + np.exp(-x)),
    "hard_sigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "keras2_hard_sigmoid": lambda x: np.clip(x / 5 + 0.5, 0, 1),
    "hard_swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
}
_FUNCTIONS = {name: function for name, function in _ACTIVATIONS.items() if name != "hard_sigmoid"} | {
    **{name: getattr(np, name) for name in ("exp", "log", "log1p", "square", "abs", "maximum", "minimum")},
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "divide", "clip")},
    **dict.fromkeys(("identity", "constant", "convert_to_tensor"), _ACTIVATIONS["linear"]),
    "clip_by_value": np.clip,
    "silu": _ACTIVATIONS["swish"],
    "hsigmoid": _ACTIVATIONS["hard_sigmoid"],
    "ReLU": lambda max_value=None: partial(_apply_relu, max_value=max_value),
}
"""What an expression may call. Keras 2 and Keras 3 define `hard_sigmoid` differently, so it is omitted."""
_OPERATORS: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
}


def identify_activation(expression: str) -> str | None:
    """Return the name of the activation that equals `expression`, which has no module prefixes."""
    try:
        with np.errstate(all="ignore"):
            tree = ast.parse(expression.replace(INPUT_NAME, _INPUT_IDENTIFIER), mode="eval")
            actual = np.asarray(_evaluate_node(tree.body), float)
    except SyntaxError, TypeError, ValueError:  # Unsupported syntax or arguments.
        return None
    matches = (name for name, function in _ACTIVATIONS.items() if np.allclose(actual, function(_SAMPLES)))
    return next(matches, None)


def _evaluate_node(node: ast.expr) -> Any:
    match node:
        case ast.Name(name) if name == _INPUT_IDENTIFIER:
            return _SAMPLES.copy()
        case ast.Name(name) if name in _FUNCTIONS:
            return _FUNCTIONS[name]
        case ast.Constant(int() | float() as value) if not isinstance(value, bool):
            return np.float64(value)
        case ast.UnaryOp(ast.USub(), operand):
            return -_evaluate_node(operand)
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            return _OPERATORS[type(operator)](_evaluate_node(left), _evaluate_node(right))
        case ast.Call(function, arguments, keywords):
            keyword_values = {str(keyword.arg): _evaluate_node(keyword.value) for keyword in keywords}
            return _evaluate_node(function)(*map(_evaluate_node, arguments), **keyword_values)
    raise ValueError(f"cannot evaluate {ast.unparse(node)}")
