"""`fourfold run`."""

from typing import Annotated

from typer import Argument, Option

from fourfold.cli.options import AgentOptions, OutputOptions, TurnOptions
from fourfold.cli.terminal import reporting
from fourfold.cli.turn import attachment, new_turn, text_of
from fourfold.stores import RunKey


def run(
    task: Annotated[str, Argument(metavar="TASK", help="What to do. - reads it from stdin.")],
    options: AgentOptions,
    output: OutputOptions,
    turn: TurnOptions,
    run_id: Annotated[
        str | None, Option(metavar="ID", help="An id that exists makes no second run.")
    ] = None,
) -> None:
    """Give an agent a task, and show the run as it happens."""
    from fourfold.cli.build import build
    from fourfold.cli.earlier import Earlier
    from fourfold.cli.watch import Watch

    with reporting(output, answers=True) as terminal:
        text, attached = text_of(task), [attachment(path) for path in turn.attach or ()]
        built = build(options, earlier=Earlier(turn.owner or "", turn.conversation, run_id))
        stream = new_turn(built, text, attached, turn, run_id)
        key = RunKey(built.agent.name, turn.owner or "", stream.run_id)
        Watch(built, key, terminal).to_the_end(stream)
