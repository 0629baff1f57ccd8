"""Arithmetic on text that a model wrote."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Annotated, Any

from pydantic import Field

from fourfold.tools.tool import ToolError, tool

_MAX_BITS = 10_000
Number = int | Fraction | float


def _bits(value: int | Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def _bounded(value: Any) -> Number:
    if not isinstance(value, Number) or isinstance(value, bool):
        raise ToolError("only real numbers are supported")
    if isinstance(value, float) or _bits(value) > _MAX_BITS:
        if not math.isfinite(value):
            raise OverflowError
        return float(value)
    return int(value) if value.denominator == 1 else value


def _literal(node: ast.Constant) -> Number:
    """Decimals are exact, so that 100.1 - 100 is 0.1 and ceil(0.07 * 100) is 7."""
    value = _bounded(node.value)
    return _bounded(Fraction(str(value))) if value < 2**53 else value


def _divide(a: Number, b: Number) -> Number:
    return (a if isinstance(a, float) else Fraction(a)) / b


def _power(base: Number, exponent: Number) -> Any:
    if isinstance(base, float) or math.fabs(exponent) * (_bits(base) - 1) > _MAX_BITS:
        return float(base) ** exponent
    return Fraction(base) ** exponent


def _round(value: Number, digits: int = 0) -> Number:
    """Halves go away from zero, as on a desk calculator."""
    unit = Fraction(10) ** -max(-400, min(operator.index(digits), 400))
    steps = math.floor(abs(Fraction(str(value))) / unit + Fraction(1, 2))
    return unit * (steps if value > 0 else -steps)


def _on_numbers(fn: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: _bounded(fn(*map(_bounded, operands)))


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _divide,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_MATH = "sqrt cbrt exp log log2 log10 sin cos tan asin acos atan radians degrees floor ceil gcd"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in _MATH.split()},
    "ln": math.log,
    "abs": abs,
    "min": min,
    "max": max,
    "pow": _power,
    "round": _round,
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
    allowed = (ast.Name, ast.UnaryOp, ast.BinOp, ast.Call)
    evaluator.nodes = {kind: evaluator.nodes[kind] for kind in allowed} | {ast.Constant: _literal}
    try:
        tree = ast.parse(expression.translate(_SPELLINGS).strip(), mode="eval")
        value = _bounded(evaluator.eval(expression, tree.body))
        if isinstance(value, int) or (value % 1 == 0 and math.fabs(value) < 2**53):
            return int(value)
        return float(f"{float(value):.15g}")  # Drops binary noise: sqrt(2) ** 2 is 2.
    except OverflowError:
        raise ToolError("the result is too large") from None
    except ZeroDivisionError:
        raise ToolError("division by zero") from None
    except (RecursionError, MemoryError):  # The parser's stack overflows as a MemoryError.
        raise ToolError("the expression is too long or too deep; work it out in parts") from None
    except (InvalidExpression, SyntaxError, TypeError) as error:
        raise ToolError(
            f"not an arithmetic expression ({error}). Write numbers without separators or units."
        ) from None
