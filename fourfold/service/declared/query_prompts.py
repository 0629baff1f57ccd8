"""QueryPlanningTool's prompts. Some of their placeholders have a value only once the tool runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from fourfold.service.declared.parameters import PREFIX
from fourfold.templates import PLACEHOLDER, as_text

SYSTEM = """\
Write the OpenSearch search body that answers the question. Reply with that JSON object alone.
Use only fields that the mapping has, and prefer those that the request names.
Use match on text fields, and term, range, sort and aggregations on the other types.
For a count or a statistic, set size to 0. Use a neural query only with an embedding model."""
USER = """\
Mapping of ${parameters.index_name}: ${parameters.index_mapping}
Fields to prefer: ${parameters.query_fields:-none}
Embedding model: ${parameters.embedding_model_id:-none}
Time in UTC: ${parameters.current_time}
Question: ${parameters.question}"""
_LATE = {
    *("question", "index_name", "query_fields", "embedding_model_id"),
    *("index_mapping", "sample_document", "current_time", "template"),
}


class TwoStagePrompt:
    """The definition fills `pieces`, and the tool puts its values between them. So neither
    stage searches what the other put in for placeholders."""

    def __init__(self, template: str) -> None:
        self.pieces: list[str] = []
        self.gaps: list[tuple[str, str]] = []
        """The name and the default of each."""
        start = 0
        for found in PLACEHOLDER.finditer(template):
            name = found[2].removeprefix(PREFIX)
            if not found[1] and name != found[2] and name in _LATE:
                self.pieces.append(template[start : found.start()])
                self.gaps.append((name, found[3] or ""))
                start = found.end()
        self.pieces.append(template[start:])

    def joined(self, pieces: Sequence[Any], values: Mapping[str, Any]) -> str:
        between = [values.get(name) or default for name, default in self.gaps]
        pairs = zip(pieces, [*between, ""], strict=True)
        return "".join(as_text(part) for pair in pairs for part in pair)
