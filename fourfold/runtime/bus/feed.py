"""One reader's events, in bounded memory however slowly they are read."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence

from fourfold.errors import UnknownRunError
from fourfold.messages import Event, ReasoningDelta, TextDelta

PAGE = 64
_LOOSE_PIECES = 10_000
Delta = TextDelta | ReasoningDelta
Read = Callable[[int, int], Awaitable[Sequence[Event | bytes]]]
"""Gives so many entries after a number."""


class Feed:
    """It drops nothing. For a reader who is behind, it keeps only the numbers of stored events,
    and joins the pieces of text."""

    def __init__(self, read: Read) -> None:
        self.read = read
        self._items: deque[Event | bytes | range | list[Delta]] = deque()
        self._reader: asyncio.Future[None] | None = None
        self._closed = False

    def put(self, event: Event) -> None:
        items = self._items
        if len(items) < PAGE:
            items.append(event)
        elif event.seq:
            self.catch_up(event.seq - 1, event.seq)
        elif len(items) < _LOOSE_PIECES or not isinstance(event, Delta):
            items.append(event)
        elif isinstance(last := items[-1], list) and type(last[0]) is type(event):
            last.append(event)
            if len(last) > PAGE:
                last[:] = [_joined(last)]
        else:
            items.append([event])
        if self._reader:
            self._wake()

    def catch_up(self, after: int, last: int) -> None:
        """Give the stored events from `after` to `last`, when their turn comes."""
        if self._items and isinstance(end := self._items[-1], range) and end.stop == after:
            self._items[-1] = range(end.start, last)
        elif after < last:
            self._items.append(range(after, last))
        self._wake()

    def close(self) -> None:
        self._closed = True
        self._wake()

    def _wake(self) -> None:
        reader, self._reader = self._reader, None
        if reader and not reader.done():
            reader.set_result(None)

    async def get(self) -> Event | None:
        """The next event, or None at the end."""
        items = self._items
        while not items:
            if self._closed:
                return None
            self._reader = asyncio.get_running_loop().create_future()
            await self._reader
        if isinstance(behind := items[0], range):
            await asyncio.sleep(0)
            if not (page := await self.read(behind.start, min(len(behind), PAGE))):
                raise UnknownRunError("the run was deleted before its events were read")
            rest = items.popleft()  # It may have grown meanwhile.
            assert isinstance(rest, range)
            items.extendleft(filter(None, [rest[len(page) :], *reversed(page)]))
        item = items.popleft()
        if isinstance(item, Event):
            return item
        assert not isinstance(item, range)
        return _joined(item) if isinstance(item, list) else Event.from_json(item)


def _joined(pieces: list[Delta]) -> Delta:
    return pieces[0].but(text="".join([piece.text for piece in pieces]))
