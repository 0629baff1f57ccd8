"""What an index gives back."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

from fourfold.support.values import Json

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Vectors: TypeAlias = "NDArray[np.float32]"


@dataclass(frozen=True)
class Passage:
    text: str
    source: str
    """The file's path within the folder, with forward slashes."""
    location: str
    """Such as "line 12", "page 3" or "sheet Prices, row 40". HTML and Word have none."""
    score: float
    """From 0 to 1. It orders the results of one query, and is no probability."""
    id: str
    """A JSON Lines record's `id`, or else the source and the passage's number: "faq.md#3"."""
    fields: Json = field(default_factory=dict)
    """All that a JSON Lines record has beside its text."""


@dataclass
class IndexReport:
    """What an update did, by each file's path within the folder."""

    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    """Why a file, or a part of it, could not be read."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Why an entry is not a document. Hidden ones are not listed."""
    embedded: int = 0
    """How many passages the embedder was given."""
    passages: int = 0
    """How many the index now has."""
