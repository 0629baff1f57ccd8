"""Prices and context windows, from the data that ships inside genai-prices."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
import time
from contextlib import suppress
from dataclasses import astuple, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import platformdirs
from pydantic_core import from_json, to_json

from fourfold.support.values import digest

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

# Behind an unknown host, these vendors' models can only be resold. Open weights may be self-hosted.
_VENDORS = ("anthropic", "openai", "google", "x-ai")
_OPEN_WEIGHTS = re.compile("gpt-oss|gemma", re.IGNORECASE)
_RATES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")


@dataclass(frozen=True, slots=True)
class Prices:
    """US dollars per million tokens. Cache reads and writes cost `input` unless they are given."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    request: float = 0.0
    """A fee in dollars for each request."""

    def cost(self, sent: int, received: int, read: int = 0, written: int = 0) -> float:
        millionths = (
            max(sent - read - written, 0) * self.input
            + received * self.output
            + read * (self.input if self.cache_read is None else self.cache_read)
            + written * (self.input if self.cache_write is None else self.cache_write)
        )
        return millionths / 1e6 + self.request


class Tariff:
    """What one model costs at one address. Looked up once, so a request pays only arithmetic."""

    def __init__(self, name: str, url: str, prices: Prices | None = None) -> None:
        self.context_window: int | None = None
        self._tiers: list[tuple[int, Prices]] = []
        """Each applies above its number of input tokens. The highest comes first."""
        self._varying: ModelInfo | None = None
        self._minute = 0.0
        self._load(name, url)
        if prices:
            self._tiers, self._varying = [(0, prices)], None

    def cost(self, sent: int, received: int, read: int, written: int) -> float | None:
        if self._varying and (minute := time.time() // 60) != self._minute:
            self._tiers, self._minute = _tiers(self._varying), minute
        for start, prices in self._tiers:
            if sent > start or not start:
                return prices.cost(sent, received, read, written)
        return None

    def _load(self, name: str, url: str) -> None:
        # Importing genai-prices takes a fifth of a cold start, so its answer is kept on disk.
        # Once it is imported it is cheap, and may hold newer data that the service gave it.
        file = None if "genai_prices" in sys.modules else _cache_file(name, url)
        if file:
            with suppress(OSError, TypeError, ValueError):
                self.context_window, tiers = from_json(file.read_bytes())
                self._tiers = [(start, Prices(*rates)) for start, rates in tiers]
                return
        if info := _find(name, url):
            self.context_window, self._tiers = info.context_window, _tiers(info)
            self._varying = info if isinstance(info.prices, list) else None  # By date or hour.
        if file and not self._varying:
            tiers = [(start, astuple(prices)) for start, prices in self._tiers]
            with suppress(OSError):  # A torn file is not JSON, so it reads as a missing one.
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(to_json([self.context_window, tiers]))


def _cache_file(name: str, url: str) -> Path | None:
    """Named after the installed data and this module, so that an upgrade of either is seen."""
    spec = importlib.util.find_spec("genai_prices")
    with suppress(OSError, RuntimeError):
        if spec and spec.origin:
            sources = os.stat(Path(spec.origin).with_name("data.py")), os.stat(__file__)
            key = digest(name, url, *(f"{s.st_size} {s.st_mtime_ns}" for s in sources))
            return platformdirs.user_cache_path("fourfold") / "prices" / f"{key}.json"
    return None


def _find(name: str, url: str) -> ModelInfo | None:
    from genai_prices.data_snapshot import get_snapshot

    providers = get_snapshot().providers
    sellers = [p for p in providers if re.match(p.api_pattern, url)]
    if not sellers and not _OPEN_WEIGHTS.search(name):
        sellers = [p for p in providers if p.id in _VENDORS]
        sellers = [p for p in sellers if p.model_match and p.model_match.is_match(name)]
    return sellers[0].find_model(name, all_providers=providers) if sellers else None


def _tiers(info: ModelInfo) -> list[tuple[int, Prices]]:
    listed = info.get_prices(datetime.now(UTC))
    rates: list[Any] = [getattr(listed, rate) for rate in _RATES]
    if rates[0] is None or rates[1] is None:
        return []
    starts = {0, *(tier.start for rate in rates for tier in getattr(rate, "tiers", ()))}
    fee = (_rate_above(0, listed.requests_kcount) or 0.0) / 1000
    return [
        (start, Prices(*[*(_rate_above(start, rate) for rate in rates), fee]))
        for start in sorted(starts, reverse=True)
    ]


def _rate_above(start: int, rate: Any) -> Any:
    if hasattr(rate, "tiers"):
        rate = [rate.base, *(tier.price for tier in rate.tiers if tier.start <= start)][-1]
    return None if rate is None else float(rate)
