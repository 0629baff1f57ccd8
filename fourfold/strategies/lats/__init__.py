"""Language Agent Tree Search (Zhou et al., 2024)."""

from fourfold.strategies.lats.strategy import LATS

__all__ = ["LATS"]
