"""Putting a waiting call to the person at the terminal."""

from __future__ import annotations

import signal
import sys

from fourfold import ConfigurationError
from fourfold.cli.decisions import arguments_of, describe, visible_json
from fourfold.cli.terminal import notice
from fourfold.messages import Approval, Decided
from fourfold.telemetry.report.lines import ASKS


class Interrupted(Exception):
    """The person pressed Ctrl-C in place of an answer."""


class Keyboard:
    async def read(self, question: str, draft: str = "") -> str:
        """A line. Raises `Interrupted` or `EOFError`. Only an editor can offer the `draft`."""
        # asyncio's own handler would put Ctrl-C off until a line had been read.
        earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            print(question, end="", file=sys.stderr, flush=True)
            if line := sys.stdin.readline():
                return line.strip()
            print(file=sys.stderr)
            raise EOFError
        except KeyboardInterrupt:
            print(file=sys.stderr)
            raise Interrupted from None
        finally:
            signal.signal(signal.SIGINT, earlier)

    def forget(self) -> None:
        """Drop what has been typed so far."""
        if sys.platform != "win32":
            import termios

            termios.tcflush(sys.stdin, termios.TCIFLUSH)


async def ask(approval: Approval, keyboard: Keyboard) -> Decided | None:
    """None leaves the run waiting."""
    keyboard.forget()  # What was typed before the question answers nothing.
    print(f"\nThis call {ASKS[approval.kind]}:\n{describe(approval)}", file=sys.stderr)
    if approval.kind == "external":
        while not (result := await keyboard.read("Your answer (or /deny, /later): ")):
            pass
        if result not in ("/deny", "/later"):
            return Decided(id=approval.id, yes=True, result=result)
        return await _denial(approval, keyboard) if result == "/deny" else None
    if approval.kind == "unknown_outcome":
        # A careless "no" would make the write a second time.
        choice = await _choose(keyboard, "Did it happen? No makes it again.", "yes/no/Later")
        return None if choice == "later" else Decided(id=approval.id, yes=choice == "yes")
    while (choice := await _choose(keyboard, "Allow it?", "yes/No/edit/later")) == "edit":
        try:
            draft = visible_json(approval.arguments)
            if typed := await keyboard.read("Allow it with these arguments, as JSON: ", draft):
                return Decided(id=approval.id, yes=True, arguments=arguments_of(typed))
        except ConfigurationError as error:
            notice(f"error: {error}")
    if choice == "no":
        return await _denial(approval, keyboard)
    return None if choice == "later" else Decided(id=approval.id, yes=True)


async def _denial(approval: Approval, keyboard: Keyboard) -> Decided:
    reason = await keyboard.read("Why not? The model is told. (optional) ")
    return Decided(id=approval.id, yes=False, reason=reason)


async def _choose(keyboard: Keyboard, question: str, choices: str) -> str:
    """The choice with a capital is the default."""
    while True:
        typed = (await keyboard.read(f"{question} [{choices}] ")).lower()
        for choice in choices.split("/"):
            if typed in (choice.lower(), choice[0].lower()) or (not typed and choice.istitle()):
                return choice.lower()
