"""What one request costs on AutoGen's runtime, to set beside scale.py's last row."""

import asyncio
import time
from dataclasses import dataclass

from autogen_core import AgentId, MessageContext, RoutedAgent, SingleThreadedAgentRuntime, rpc


@dataclass
class Ping:
    n: int


class Pong(RoutedAgent):
    @rpc
    async def answer(self, message: Ping, ctx: MessageContext) -> Ping:
        return message


async def main() -> None:
    runtime, times = SingleThreadedAgentRuntime(), []
    await Pong.register(runtime, "pong", lambda: Pong("answers"))
    runtime.start()
    for _ in range(3):
        started = time.process_time()
        for n in range(1000):
            assert (await runtime.send_message(Ping(n), AgentId("pong", "default"))).n == n
        times.append(time.process_time() - started)
    await runtime.stop()
    print(f"1,000 AutoGen requests: {min(times) * 1e3:.1f} ms of CPU")


if __name__ == "__main__":
    asyncio.run(main())
