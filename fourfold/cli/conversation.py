"""The loop of `fourfold chat`: read a message, and see its turn through."""

from __future__ import annotations

import asyncio
import os
import re
import shlex
import signal
import sys
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from fourfold import FourfoldError, Stream
from fourfold.cli import home
from fourfold.cli.asking import Interrupted, Keyboard
from fourfold.cli.build import Built
from fourfold.cli.chat_view import ChatView
from fourfold.cli.options import TurnOptions
from fourfold.cli.retries import announcing_retries
from fourfold.cli.terminal import EXIT_CODES, Terminal, notice
from fourfold.cli.tracing import exporting_spans
from fourfold.cli.turn import attachment, new_turn
from fourfold.cli.watch import Watch, open_agent
from fourfold.errors import require
from fourfold.stores import RunKey

if TYPE_CHECKING:
    from fourfold.cli.editor import Editor

_HELP = """\
  /attach FILE  Send an image, a PDF or a text file with the next message
  /new          Begin another conversation
  /exit         Leave, as Ctrl-D does
  Ctrl-C        Stop the turn, or clear the line
  Alt-Enter     Begin a new line
  Up, Ctrl-R    Recall or search earlier messages"""


class Conversation:
    def __init__(self, built: Built, turn: TurnOptions, terminal: Terminal) -> None:
        self._built, self._agent, self._terminal = built, built.agent, terminal
        self._turn = replace(turn, conversation=turn.conversation or _new_id())
        self._attached = [attachment(path) for path in turn.attach or ()]
        self._view = ChatView(terminal.screen)
        self._editor = _editor(built) if terminal.can_ask else None
        self._has_turns = False
        self._exit_code: int | None = None

    def to_the_end(self) -> NoReturn:
        with exporting_spans(), announcing_retries(self._view):
            try:
                code = asyncio.run(self._talk())
            except asyncio.CancelledError:
                raise KeyboardInterrupt from None
            finally:
                self._say_how_to_return()
        raise SystemExit(code)

    async def _talk(self) -> int:
        async with AsyncExitStack() as stack:
            await open_agent(self._agent, stack)
            if self._editor and (task := asyncio.current_task()):
                loop = asyncio.get_running_loop()
                signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(task.cancel))
                signal.signal(signal.SIGINT, lambda *_: None)  # It came too late for its turn.
                notice("Ctrl-C stops a turn, Ctrl-D leaves, and /help shows more.")
            await self._take_up_waiting_turn()
            while self._exit_code is None:
                try:
                    await self._obey(await self._read())
                except EOFError:
                    return 0
                except Interrupted:
                    if not self._editor:
                        return EXIT_CODES["cancelled"]
                    notice("To leave, press Ctrl-D or type /exit.")
                except FourfoldError as error:
                    if not self._editor:
                        raise
                    notice(f"error: {error}")
            return self._exit_code

    async def _read(self) -> str:
        return await (self._editor.message() if self._editor else Keyboard().read(""))

    async def _obey(self, text: str) -> None:
        match text.split(maxsplit=1):
            case []:
                pass
            case ["/exit" | "/quit"]:
                self._exit_code = 0
            case _ if not self._editor:  # Piped text may be anybody's, and must attach no file.
                await self._say(text)
            case ["/new"]:
                self._say_how_to_return()
                self._turn, self._has_turns = replace(self._turn, conversation=_new_id()), False
                notice("This is a new conversation.")
            case ["/attach", path]:
                self._attached.append(attachment(Path(path.strip())))
                notice("It goes with your next message.")
            case [word] if re.fullmatch("/[a-z]+", word):
                print(_HELP, file=sys.stderr)
            case _:
                await self._say(text)

    async def _say(self, text: str) -> None:
        attached, self._attached = self._attached, []
        stream = new_turn(self._built, text, attached, self._turn)
        await self._see_through(stream.run_id, stream)

    async def _take_up_waiting_turn(self) -> None:
        store, owner = self._agent.store, self._turn.owner or ""
        for record in await store.runs(
            agent=self._agent.name, owner=owner, conversation=self._turn.conversation, limit=1
        ):
            self._has_turns = True
            if record.state == "waiting":
                await self._see_through(record.key.run_id, None)

    async def _see_through(self, run_id: str, stream: Stream[Any] | None) -> None:
        key = RunKey(self._agent.name, self._turn.owner or "", run_id)
        self._view.echoes = not (stream and self._editor)
        watch = Watch(self._built, key, self._terminal, view=self._view)
        if self._editor:
            watch.keyboard, watch.signals = self._editor, (signal.SIGINT,)
        try:
            result = await watch.attend(stream)
            self._has_turns = True
        finally:
            self._view.end_line()
        if watch.was_interrupted:
            result = await self._agent.cancel(run_id, owner=self._turn.owner)
            self._view.show(result.events[-1])
        self._terminal.pipe_answer(result.events)
        # A script's later lines count on this one, and a waiting turn lets no other begin.
        if result.status == "waiting" or not (self._editor or result.status == "completed"):
            watch.say_how_to_go_on(result, await watch.next_commands())
            self._exit_code = EXIT_CODES[result.status]

    def _say_how_to_return(self) -> None:
        if self._has_turns and self._built.is_kept:
            name = shlex.quote(self._turn.conversation or "")
            notice(f"To return to this chat, give the same options and --conversation {name}")


def _editor(built: Built) -> Editor:
    require("prompt_toolkit", extra="chat")
    from fourfold.cli.editor import Editor

    # What a guardrail would take out of a message must not be kept here either.
    may_keep = built.is_kept and not built.agent.parts.input_guardrails
    return Editor(home.private_file("chat-history") if may_keep else None)


def _new_id() -> str:
    return os.urandom(6).hex()
