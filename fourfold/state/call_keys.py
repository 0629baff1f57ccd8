"""Giving one key to calls that mean the same, whoever asks and however they spell it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from itertools import chain

from fourfold.history import ToolCall
from fourfold.messages import Approval
from fourfold.state.writes import Action, Writes
from fourfold.support.values import Json, canonical, digest
from fourfold.tools import Tool
from fourfold.tools.meaning import may_be_alike

FindTool = Callable[[str, str], Tool | None]
"""From an agent's name in the journal and a tool's name to that tool as it is today."""
_UNREADABLE = "unreadable"
"""In place of the meaning of a write whose arguments today's tool does not take."""


def spelled_key(agent: str, tool: Tool, call: ToolCall) -> str:
    """Stored keys, approval ids and idempotency keys are made of this, so it may never change."""
    return digest(agent, call.name, canonical(tool.spelling(call.arguments)))


def meanings_of(tool: Tool, made: ToolCall, asked: ToolCall) -> tuple[str, ...]:
    """Of a call as it runs. If interceptors changed it, also without the arguments that they
    added, and as it was asked for. The closest to what it does comes first."""
    forms = [made.arguments]
    if made is not asked and made.name == asked.name:
        given = {name: value for name, value in made.arguments.items() if name in asked.arguments}
        forms += [given, asked.arguments]
    return tuple(dict.fromkeys(chain.from_iterable(map(tool.meanings, forms))))


class CallKeys:
    """A call takes the key of the first that meant the same. Earlier writes are read with today's
    tools, so a deploy that changes a schema does not make them look new."""

    def __init__(self, writes: Writes, find: FindTool, entered: int) -> None:
        self._writes = writes
        self._entered = entered
        self._find = find
        self._asked: dict[tuple[str, str], str] = {}
        self._made: dict[Tool, dict[str, dict[str, Action]]] = {}
        self._read_up_to: dict[Tool, int] = {}
        self._approved: dict[tuple[Tool, str, bool], str] = {}

    def twins(self, agent: str, tool: Tool, call: ToolCall, meanings: tuple[str, ...]) -> list[str]:
        """The keys of all earlier writes that may be this call, or else a key of its own. Those in
        doubt come first, and of them the one that meant this when it was made."""
        made = self._earlier(tool) if self._writes.actions else {}
        same = [action for meaning in meanings for action in made.get(meaning, {}).values()]
        for action in made.get(_UNREADABLE, {}).values():
            if may_be_alike((action.start.asked or action.start.call).arguments, call.arguments):
                same.append(action)
        starts = [doubt.start for action in same for doubt in self._writes.open(action.start.key)]
        starts.sort(key=lambda start: {start.meaning, *start.aliases}.isdisjoint(meanings))
        starts += [action.start for action in same if self._is_same_tool(action, agent, tool)]
        return [start.key for start in starts] or [self._new_key(agent, tool, call, meanings)]

    def _new_key(self, agent: str, tool: Tool, call: ToolCall, meanings: tuple[str, ...]) -> str:
        known = (self._asked.get((agent, meaning)) for meaning in meanings)
        key = next(filter(None, known), None) or spelled_key(agent, tool, call)
        # Of an earlier turn's write, format 1 has only the key.
        if agent and self._writes.doubt(callers := spelled_key("", tool, call)):
            return callers
        self._asked.update({(agent, meaning): key for meaning in meanings})
        return key

    def meaning(self, tool: Tool, approval: Approval, edit: Json | None) -> str:
        """Of the call that a person was asked about or changed it to, as today's tool reads it."""
        if (known := (tool, approval.id, edit is None)) not in self._approved:
            self._approved[known] = tool.meaning(approval.arguments if edit is None else edit)
        return self._approved[known]

    def _earlier(self, tool: Tool) -> dict[str, dict[str, Action]]:
        """By meaning and key: the actions of this tool's name."""
        made, actions = self._made.setdefault(tool, {}), self._writes.actions
        for action in actions[self._read_up_to.get(tool, 0) :]:
            start = action.start
            if start.call.name == tool.name:
                is_recent = start.seq >= self._entered and not action.is_inherited
                is_read = is_recent and self._find(start.meta.agent, tool.name) is tool
                today = () if is_read else meanings_of(tool, start.call, start.asked or start.call)
                if today and action.may_have_happened and not tool.accepts(start.call.arguments):
                    today += (_UNREADABLE,)
                for meaning in (start.meaning, *start.aliases, *today):
                    made.setdefault(meaning, {}).setdefault(start.key, action)
        self._read_up_to[tool] = len(actions)
        return made

    def _is_same_tool(self, action: Action, agent: str, tool: Tool) -> bool:
        """Two agents may have different tools of one name."""
        maker = action.start.meta.agent
        theirs = None if maker == agent else self._find(maker, tool.name)
        if theirs is None or theirs.fn == tool.fn:
            return True
        functions = [fn for fn in (theirs.fn, tool.fn) if inspect.isfunction(fn)]
        return len(functions) == 2 and functions[0].__code__ is functions[1].__code__
