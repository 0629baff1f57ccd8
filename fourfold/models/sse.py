"""Server-sent events, from bytes that arrive in pieces of any size."""

from __future__ import annotations

from fourfold.errors import ModelError

MAX_EVENT_BYTES = 16 * 2**20


class EventSplitter:
    """Gives the data of each event. Every dialect repeats the event's name inside its data."""

    __slots__ = ("_after_cr", "_data", "_line", "_size")

    def __init__(self) -> None:
        self._line: list[bytes] = []  # Joined only once it ends, which keeps long lines linear.
        self._data: list[bytes] = []
        self._size = 0
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        events: list[bytes] = []
        if not chunk:
            return events
        lines, last = chunk.splitlines(), chunk[-1]
        if self._after_cr and chunk[0] == 10:
            del lines[0]
        self._after_cr = last == 13
        unfinished = None if last in (10, 13) else lines.pop()
        if lines and self._line:
            lines[0] = b"".join([*self._line, lines[0]])
            self._line.clear()
        if unfinished:
            self._line.append(unfinished)
        data = self._data
        for line in lines:
            if line.startswith(b"data:"):
                data.append(line[5:])
            elif data and not line:
                if event := b"\n".join(data).strip():
                    events.append(event)
                data.clear()
        self._size = 0 if events else self._size + len(chunk)
        if self._size > MAX_EVENT_BYTES:
            raise ModelError(f"an event in the reply is longer than {MAX_EVENT_BYTES >> 20} MiB")
        return events

    def flush(self) -> list[bytes]:
        """The last event, where the stream ends without a blank line."""
        return self.feed(b"\n\n")
