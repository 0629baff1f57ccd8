"""`fourfold chat`."""

from fourfold.cli.options import AgentOptions, OutputOptions, TurnOptions, Verbose
from fourfold.cli.terminal import reporting


def chat(options: AgentOptions, turn: TurnOptions, verbose: Verbose = False) -> None:
    """Talk with an agent. Without a terminal, each line of stdin is a message."""
    from fourfold.cli.build import build
    from fourfold.cli.conversation import Conversation
    from fourfold.cli.earlier import Earlier

    with reporting(OutputOptions(verbose=verbose), answers=True) as terminal:
        built = build(options, earlier=Earlier(turn.owner or "", turn.conversation, None))
        Conversation(built, turn, terminal).to_the_end()
