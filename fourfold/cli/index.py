"""`fourfold index`: build or refresh the index of a folder, and try a query on it."""

import asyncio
import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fourfold import ConfigurationError
from fourfold.cli.options import OutputOptions
from fourfold.cli.terminal import notice, reporting
from fourfold.support.values import plain

if TYPE_CHECKING:
    from fourfold.tools.retrieval import Index, IndexReport, Passage

DEFAULT_INDEX = Path("fourfold-index.db")
_LEFT_OUT_SHOWN = 10


def index(
    *,
    folder: Annotated[
        Path | None,
        Argument(metavar="[FOLDER]", help="Text, Markdown, HTML, PDF, Word, Excel, JSON Lines."),
    ] = None,
    file: Annotated[Path, Option("--index", metavar="FILE", help="The index.")] = DEFAULT_INDEX,
    embedder: Annotated[
        str | None,
        Option(
            metavar="E",
            help="local[:REPO or FOLDER] or openai:NAME. Default: the index's local model.",
        ),
    ] = None,
    encoding: Annotated[
        str | None,
        Option(metavar="NAME", help="Of the text files that are not UTF-8: cp1252, cp949, gbk..."),
    ] = None,
    allow_secret: Annotated[
        list[str] | None,
        Option(metavar="GLOB", help="Index this, though it looks secret. May be repeated."),
    ] = None,
    query: Annotated[
        str | None, Option("--query", "-q", metavar="TEXT", help="Search the index.")
    ] = None,
    k: Annotated[int, Option("-k", metavar="N", help="How many passages to show.")] = 3,
    output: OutputOptions,
) -> None:
    """Index a folder of documents, or search the index."""
    from fourfold.tools.retrieval import Index

    with reporting(output) as terminal:
        if folder is None and query is None:
            raise ConfigurationError("give a FOLDER to index, a --query to search for, or both")
        documents = Index(file, embedder)
        report = folder and asyncio.run(_update(documents, folder, encoding, allow_secret or []))
        if report and not output.as_json:
            _show_report(report, file)
        found = [] if query is None else asyncio.run(documents.search(query, k))
        if output.as_json:
            results = [asdict(passage) for passage in found]
            terminal.print_json({**(asdict(report) if report else {}), "results": results})
        else:
            for passage in found:
                _show_passage(passage)
        if report and not report.passages:
            notice(f"error: {folder} has no document with text in it")
    if report and (report.failed or not report.passages):
        raise SystemExit(1)


async def _update(
    documents: "Index", folder: Path, encoding: str | None, allow_secrets: list[str]
) -> "IndexReport":
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Indexing", total=None)
        return await documents.update(
            folder,
            progress=lambda done, total: bar.update(task, completed=done, total=total),
            encoding=encoding,
            allow_secrets=allow_secrets,
        )


def _show_report(report: "IndexReport", file: Path) -> None:
    for name, reason in list(report.left_out.items())[:_LEFT_OUT_SHOWN]:
        notice(f"left out {name}: {reason}")
    if len(report.left_out) > _LEFT_OUT_SHOWN:
        notice(f"left out {len(report.left_out) - _LEFT_OUT_SHOWN:,} more; --json lists them all")
    for name, reason in report.failed.items():
        notice(f"could not read {name}: {reason}")
    kinds = ("added", "changed", "removed", "unchanged", "failed")
    counts = ", ".join(f"{len(getattr(report, kind)):,} {kind}" for kind in kinds)
    print(plain(f"Files: {counts}. Passages in {file}: {report.passages:,}."))


def _show_passage(passage: "Passage") -> None:
    place = " ".join(", ".join(filter(None, (passage.source, passage.location))).split())
    print(plain(f"\n{place} (score {passage.score:.2f})\n{textwrap.indent(passage.text, '    ')}"))
