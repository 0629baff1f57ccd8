"""Who holds a run, and whether they are still there."""

from __future__ import annotations

import os
import socket
import time
from functools import cache
from pathlib import Path

from fourfold.stores.base import RunRecord

_held: set[str] = set()


@cache
def _machine() -> str:
    """Equal for processes that can see each other's ids. Containers can share a host name."""
    boot, namespace = Path("/proc/sys/kernel/random/boot_id"), Path("/proc/self/ns/pid")
    if not boot.exists():
        return socket.gethostname()
    return f"{boot.read_text()[:18]}:{namespace.stat().st_ino}"


def new_holder() -> str:
    holder = f"{_machine()}/{os.getpid()}/{os.urandom(6).hex()}"
    _held.add(holder)
    return holder


def let_go(holder: str) -> None:
    _held.discard(holder)


def is_held(record: RunRecord) -> bool:
    if record.state != "running" or not record.holder:
        return False
    machine, pid, _ = record.holder.rsplit("/", 2)
    if machine == _machine():
        if int(pid) == os.getpid():
            return record.holder in _held
        if not _exists(int(pid)):
            return False
    return record.lease_until > time.time()


def _exists(pid: int) -> bool:
    if os.name != "posix":
        return True  # There, signal 0 would interrupt it. Its lease decides.
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True
