"""An event loop whose clock jumps over every wait."""

import asyncio
import selectors
from functools import wraps


class _Jumping(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "everyone waits, and no timer is set"
        self.now += timeout + 1e-7
        return super().select(0)


class InstantLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._jumping = _Jumping()
        super().__init__(self._jumping)

    def time(self):
        return self._jumping.now


def instantly(test):
    """Run an async test on that loop. It may use neither threads nor sockets."""

    @wraps(test)
    def run(*args, **kwargs):
        with asyncio.Runner(loop_factory=InstantLoop) as runner:
            runner.run(test(*args, **kwargs))

    return run
