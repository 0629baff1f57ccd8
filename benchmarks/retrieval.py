"""Indexing and search at 1,000 and 100,000 passages of generated text.

python benchmarks/retrieval.py [--real] [--sizes N ...]

Above 1,000 passages a stand-in gives the documents random vectors of the real model's dimension,
unless --real is given. Queries always go through the real model.
"""

import argparse
import asyncio
import itertools
import random
import re
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Sequence
from pathlib import Path

import numpy as np

from fourfold.tools.retrieval import Embedder, Index, LocalEmbedder

WORDS_PER_PASSAGE, PASSAGES_PER_FILE, QUERIES = 70, 20, 30
COLUMNS = "Passages | Documents embedded by | Index | No change | One file edited | First search"


class StandIn(Embedder):
    def __init__(self, name: str, dimensions: int) -> None:
        self.name, self._dimensions, self._random = name, dimensions, np.random.default_rng(0)

    async def embed(self, texts: Sequence[str]) -> np.ndarray:
        return self._random.standard_normal((len(texts), self._dimensions), np.float32)


class Prose:
    """The manual's words at their own frequencies, so that common ones match most passages."""

    def __init__(self) -> None:
        pages = sorted((Path(__file__).parents[1] / "docs").glob("*.md"))
        text = " ".join(page.read_text(encoding="utf-8") for page in pages)
        counts = Counter(re.findall(r"\b[a-z]{2,12}\b", text))
        self._words, self._weights = list(counts), list(itertools.accumulate(counts.values()))
        self._random = random.Random(0)

    def words(self, count: int) -> str:
        return " ".join(self._random.choices(self._words, cum_weights=self._weights, k=count))

    def sections(self, count: int) -> str:
        parts = (f"# {self.words(3)}\n{self.words(WORDS_PER_PASSAGE)}.\n" for _ in range(count))
        return "".join(parts)


async def seconds(work: Awaitable[object]) -> float:
    started = time.perf_counter()
    await work
    return time.perf_counter() - started


async def measure(size: int, real: Embedder, for_documents: Embedder, folder: Path) -> str:
    prose, path = Prose(), folder / ".index.db"
    for start in range(0, size, PASSAGES_PER_FILE):
        (folder / f"{start}.md").write_text(prose.sections(min(PASSAGES_PER_FILE, size - start)))
    async with Index(path, for_documents) as index:
        build = await seconds(index.update(folder))
        unchanged = await seconds(index.update(folder))
        (folder / "0.md").write_text(prose.sections(min(PASSAGES_PER_FILE, size)))
        edited = await seconds(index.update(folder))
        assert (await index.update(folder)).passages == size
    async with Index(path, real) as index:
        first, *rest = [await seconds(index.search(prose.words(8))) for _ in range(1 + QUERIES)]
    times = (unchanged, edited, first, statistics.median(rest), max(rest))
    cells = [f"{size:,}", "the real model" if for_documents is real else "a stand-in"]
    cells += [f"{build:.1f} s", *(f"{value * 1000:,.0f} ms" for value in times)]
    return f"| {' | '.join(cells)} | {path.stat().st_size / 1e6:,.0f} MB |"


async def main(sizes: list[int], always_real: bool) -> None:
    real = LocalEmbedder()
    stand_in = StandIn(real.name, (await real.embed(["Load the model."])).shape[1])
    print(f"| {COLUMNS} | Search, median | Slowest of {QUERIES} | File |\n{'| --- ' * 9}|")
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder:
            embedder = real if always_real or size <= 1000 else stand_in
            print(await measure(size, real, embedder, Path(folder)), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 100_000])
    parser.add_argument("--real", action="store_true", help="use the real model at every size")
    args = parser.parse_args()
    asyncio.run(main(args.sizes, args.real))
