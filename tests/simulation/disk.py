"""A store that can die."""

import asyncio

from fourfold import StoreError
from fourfold.stores import MemoryStore


class Disk(MemoryStore):
    """With a `latency` it is written behind the run and in batches, as a database is."""

    def __init__(self, latency, watcher):
        super().__init__()
        self.immediate = not latency
        self._latency = latency
        self._watcher = watcher
        self.restart()

    def restart(self):
        self.is_down = False
        self._alarm = None

    def at_entry(self, number, prefix, ring):
        """Call `ring` just before that many more entries with the prefix are stored."""
        self._countdown, self._prefix, self._alarm = number, prefix, ring

    async def append(self, key, epoch, seq, entries, lease_until, release=None):
        if entries:
            self._watcher.appending(key, entries)
        if self._alarm:
            self._countdown -= sum(entry.startswith(self._prefix) for entry in entries)
            if self._countdown <= 0:
                ring, self._alarm = self._alarm, None
                ring()
        await self._travel()
        cancel = await super().append(key, epoch, seq, entries, lease_until, release)
        if entries:
            self._watcher.stored(key, entries)
        await self._travel()  # The answer can get lost too.
        return cancel

    async def decision(self, key, approval_id):
        await self._travel()
        return await super().decision(key, approval_id)

    async def decide(self, *decision):
        await self._travel()
        standing = await super().decide(*decision)
        await self._travel()
        return standing

    async def turns(self, *conversation):
        await self._travel()
        return await super().turns(*conversation)

    async def _travel(self):
        if self._latency:
            await asyncio.sleep(self._latency)
        if self.is_down:
            raise StoreError("the store is down")
