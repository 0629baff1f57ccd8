"""Remembering which names a store has dropped, in a few bytes each."""

from __future__ import annotations

from hashlib import blake2b

_SIZE = 8
_BUCKETS = 1024
_PER_BUCKET = 2048


class Dropped:
    """Holds about the last two million names, in 16 MiB at most."""

    def __init__(self) -> None:
        self._buckets: dict[int, bytearray] = {}

    def add(self, name: tuple[str, ...]) -> None:
        place, mark = _mark(name)
        bucket = self._buckets.setdefault(place, bytearray())
        bucket += mark
        del bucket[: -_SIZE * _PER_BUCKET]

    def discard(self, name: tuple[str, ...]) -> None:
        if name in self:
            place, mark = _mark(name)
            self._buckets[place] = self._buckets[place].replace(mark, b"")

    def __contains__(self, name: tuple[str, ...]) -> bool:
        if not self._buckets:
            return False
        place, mark = _mark(name)
        return mark in self._buckets.get(place, b"")


def _mark(name: tuple[str, ...]) -> tuple[int, bytes]:
    whole = blake2b("\0".join(name).encode(), digest_size=_SIZE + 2).digest()
    return int.from_bytes(whole[_SIZE:]) % _BUCKETS, whole[:_SIZE]
