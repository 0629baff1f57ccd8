"""The `fourfold` command. Each subcommand is a file, and imports what is slow only when it runs."""

import typer

from fourfold.cli.options import grouped
from fourfold.cli.run import run

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback()
def fourfold() -> None:
    """Run agents from the terminal."""


for command in (run,):
    app.command()(grouped(command))


def main() -> None:
    app(prog_name="fourfold")
