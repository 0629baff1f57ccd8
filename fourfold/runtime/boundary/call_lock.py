"""Which of a run's calls may overlap."""

from __future__ import annotations

import asyncio
from collections import deque


class CallLock:
    """First come, first served. A read takes one place, and any other call takes them all."""

    def __init__(self, places: int) -> None:
        self.places = places
        self._free = places
        self._queue: deque[tuple[int, asyncio.Future[None]]] = deque()

    async def enter(self, places: int) -> None:
        if not self._queue and self._free >= places:
            self._free -= places
            return
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._queue.append((places, turn))
        try:
            await turn
        except asyncio.CancelledError:
            self.leave(0 if turn.cancelled() else places)
            raise

    async def idle(self) -> None:
        await self.enter(self.places)
        self.leave(self.places)

    def leave(self, places: int) -> None:
        self._free += places
        while self._queue:
            wanted, turn = self._queue[0]
            if not turn.cancelled():
                if wanted > self._free:
                    return
                self._free -= wanted
                turn.set_result(None)
            self._queue.popleft()
