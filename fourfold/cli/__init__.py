"""The `fourfold` command. Each subcommand is a file, and imports what is slow only when it runs."""

from typing import Annotated

import typer

from fourfold.cli.answers import answer, approve, send
from fourfold.cli.chat import chat
from fourfold.cli.evaluate import evaluate
from fourfold.cli.index import index
from fourfold.cli.options import grouped
from fourfold.cli.resume import cancel, resume
from fourfold.cli.run import run
from fourfold.cli.runs import delete, prune, runs
from fourfold.cli.serve import serve
from fourfold.cli.show import show
from fourfold.cli.worker import worker

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"fourfold {version('fourfold')}")
        raise typer.Exit


_VERSION = typer.Option(
    "--version", callback=_print_version, is_eager=True, help="Print the version."
)


@app.callback()
def fourfold(version: Annotated[bool, _VERSION] = False) -> None:
    """Run agents from the terminal."""


_FOR_RUNS = (run, chat, runs, show, resume, approve, answer, send, cancel, delete, prune)
for command in (*_FOR_RUNS, index, serve, worker):
    app.command()(grouped(command))
app.command("eval")(grouped(evaluate))


def main() -> None:
    app(prog_name="fourfold")
