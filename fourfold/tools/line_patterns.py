"""A model's regular expression, matched in bounded time."""

from __future__ import annotations

import math
import re
from collections.abc import Callable

from pydantic_core import SchemaError, SchemaValidator, core_schema

from fourfold.tools.tool import ToolError

MAX_PATTERN_SIZE = 2000


def matcher(pattern: str) -> Callable[[str], bool]:
    """pydantic's Rust engine takes time linear in the text, where `re` can take years."""
    if _unrolled_size(pattern) > MAX_PATTERN_SIZE:  # Time is also linear in this.
        raise ToolError("The pattern's {n} counts are too large. Use * or + instead.")
    try:
        schema = core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")
        return SchemaValidator(schema).isinstance_python
    except SchemaError as error:
        raise ToolError(f"The pattern cannot be used: {str(error).splitlines()[-1]}") from None


def _unrolled_size(pattern: str) -> int:
    """An upper estimate of a pattern's length with its counted repeats written out."""
    plain = re.sub(r"\\[xuUpP]\{\w*\}|\\.", "a", pattern)
    size, factors = len(plain), []
    for single, counts in re.findall(r"([\w\].-]?)\{([\d\s,]+)\}", plain):
        count = max(1, *(int(n or 0) for n in "".join(counts.split()).split(",")))
        if single:
            size += count
        else:
            factors.append(count)
    return size * math.prod(factors)
