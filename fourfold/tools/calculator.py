"""Arithmetic on text that a model wrote."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field

from fourfold.tools.tool import ToolError, tool

_MAX_BITS = 10_000


def _bounded(value: Any) -> int | float:
    if not isinstance(value, int | float):
        raise ToolError("only real numbers are supported")
    if isinstance(value, int) and value.bit_length() > _MAX_BITS:
        raise OverflowError
    return value


def _power(base: float, exponent: float) -> float:
    if abs(base) > 1 and exponent * math.log2(abs(base)) > _MAX_BITS:
        raise OverflowError
    return _bounded(base**exponent)


def _on_numbers(fn: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: _bounded(fn(*map(_bounded, operands)))


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_MATH = "sqrt exp log log2 log10 sin cos tan asin acos atan floor ceil gcd"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in _MATH.split()},
    "abs": abs,
    "min": min,
    "max": max,
    "pow": _power,
    "round": lambda value, digits=None: round(value, digits and max(-400, min(digits, 400))),
    "factorial": lambda n: math.factorial(min(n, _MAX_BITS)),  # Any more would overflow too.
}
_SPELLINGS = str.maketrans({"^": "**", "\u00d7": "*", "\u00f7": "/", "\u2212": "-"})


@tool(effect="read")
async def calculator(
    expression: Annotated[str, Field(max_length=2000, description="For example (2 + 3) * 4")],
) -> int | float:
    """Evaluate arithmetic: + - * / // % **, sqrt, log, sin, round, min, max and the like."""
    from simpleeval import InvalidExpression, SimpleEval

    evaluator = SimpleEval(
        operators={kind: _on_numbers(fn) for kind, fn in _OPERATORS.items()},
        functions={name: _on_numbers(fn) for name, fn in _FUNCTIONS.items()},
        names={"pi": math.pi, "e": math.e},
    )
    allowed = (ast.Name, ast.UnaryOp, ast.BinOp, ast.Call, ast.Constant)
    evaluator.nodes = {kind: evaluator.nodes[kind] for kind in allowed}
    try:
        tree = ast.parse(expression.translate(_SPELLINGS).strip(), mode="eval")
        value = _bounded(evaluator.eval(expression, tree.body))
        if isinstance(value, int):
            return value
        if not math.isfinite(value):
            raise OverflowError
    except OverflowError:
        raise ToolError("the result is too large") from None
    except (InvalidExpression, SyntaxError, RecursionError) as error:
        raise ToolError(
            f"not an arithmetic expression ({error}). Write numbers without separators or units."
        ) from None
    if value.is_integer() and abs(value) < 2**53:
        return int(value)
    return float(f"{value:.15g}")  # Drops binary noise: 0.1 + 0.2 is 0.3.
