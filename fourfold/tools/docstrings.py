"""What a function's docstring tells a model."""

from __future__ import annotations

import re

_PARAMETER_NOTES = re.compile(
    r"^(Args|Arguments|Parameters|Params):\n(\n*[ \t].*\n)+"  # Google
    r"|^Parameters\n-+\n(\n*(?!.*\n-+\n)(\S.*\n)(\n*[ \t].*\n)+)+"  # NumPy
    r"|^[:@](param|type) .*\n([ \t].*\n)*",  # Sphinx, Epydoc
    re.MULTILINE,
)


def documentation(docstring: str) -> tuple[str, dict[str, str]]:
    """The description, and the note on each parameter."""
    if "\n" not in docstring:
        return docstring, {}
    import docstring_parser

    parsed = docstring_parser.parse(docstring)
    notes = {p.arg_name: p.description for p in parsed.params if p.description}
    # The parser's own description would drop examples, warnings and all that follows the notes.
    description = _PARAMETER_NOTES.sub("", f"{docstring}\n") if notes else docstring
    return re.sub(r"\n{3,}", "\n\n", description).strip(), notes
