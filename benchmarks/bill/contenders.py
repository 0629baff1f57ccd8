"""One job on one framework, and the seconds that it took.

Usage: python contenders.py FRAMEWORK default|tuned JOB SEED URL

`tuned` turns on the framework's prompt cache, its tool search past 50 tools, and a way to shorten
long histories.
"""

from __future__ import annotations

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any

import jobs

MODEL, KEY, MAX_TOKENS, STEPS = "claude-sonnet-5-6", "not-a-key", 4096, 2000
Turn = Callable[[str], Awaitable[str]]


def sdk(url: str) -> Any:
    import anthropic

    return anthropic.AsyncAnthropic(base_url=url, api_key=KEY, max_retries=0, timeout=600)


def fourfold(job: jobs.Job, url: str, tuned: bool) -> Turn:
    from fourfold import Agent, Limits, tool
    from fourfold.models import AnthropicModel

    agent = Agent(
        AnthropicModel(MODEL, base_url=url, api_key=KEY, max_tokens=MAX_TOKENS),
        instructions=job.instructions,
        tools=[tool(job.function(name), effect="read") for name in job.tools],
        limits=Limits(steps=STEPS),
    )

    async def turn(text: str) -> str:
        return (await agent.run(text, conversation="c")).output

    return turn


def pydantic_ai(job: jobs.Job, url: str, tuned: bool) -> Turn:
    from pydantic_ai import Agent, Tool, UsageLimits
    from pydantic_ai.capabilities import Caching
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    defer = tuned and len(job.tools) > 50
    editing = {"context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]}}
    agent = Agent(
        AnthropicModel(MODEL, provider=AnthropicProvider(anthropic_client=sdk(url))),
        instructions=job.instructions,
        tools=[Tool(job.function(name), defer_loading=defer) for name in job.tools],
        model_settings={"max_tokens": MAX_TOKENS, "extra_body": editing if tuned else {}},
        capabilities=[Caching()] if tuned else [],
    )
    history: list[Any] = []

    async def turn(text: str) -> str:
        limits = UsageLimits(request_limit=STEPS)
        result = await agent.run(text, message_history=history, usage_limits=limits)
        history[:] = result.all_messages()
        return result.output

    return turn


def langgraph(job: jobs.Job, url: str, tuned: bool) -> Turn:
    from langchain.agents import create_agent
    from langchain.agents.middleware import SummarizationMiddleware, ToolSearchMiddleware
    from langchain_anthropic import ChatAnthropic
    from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware

    model = ChatAnthropic(
        model=MODEL, base_url=url, api_key=KEY, max_tokens=MAX_TOKENS, async_client=sdk(url)
    )
    middleware: list[Any] = []
    if tuned:
        if len(job.tools) > 50:
            middleware.append(ToolSearchMiddleware(searchable_tools=[*job.tools]))
        when = ("tokens", 150_000)
        middleware.append(
            SummarizationMiddleware(model, trigger=when, trim_tokens_to_summarize=None)
        )
        middleware.append(AnthropicPromptCachingMiddleware())
    tools = [job.function(name) for name in job.tools]
    agent = create_agent(model, tools, system_prompt=job.instructions, middleware=middleware)
    history: list[Any] = []

    async def turn(text: str) -> str:
        given = {"messages": [*history, {"role": "user", "content": text}]}
        history[:] = (await agent.ainvoke(given, {"recursion_limit": 10 * STEPS}))["messages"]
        return str(history[-1].text)

    return turn


def strands(job: jobs.Job, url: str, tuned: bool) -> Turn:
    from strands import Agent, tool
    from strands.models.anthropic import AnthropicModel
    from strands.models.model import CacheConfig

    cache = {"cache_config": CacheConfig(strategy="auto")} if tuned else {}
    model = AnthropicModel(client=sdk(url), model_id=MODEL, max_tokens=MAX_TOKENS, **cache)
    tools = [tool(job.function(name)) for name in job.tools]
    agent = Agent(model=model, tools=tools, system_prompt=job.instructions, callback_handler=None)

    async def turn(text: str) -> str:
        return str(await agent.invoke_async(text))

    return turn


async def main(framework: str, mode: str, name: str, seed: str, url: str) -> None:
    job = jobs.make(name, int(seed))
    turn = globals()[framework](job, url, mode == "tuned")
    import anthropic  # noqa: F401  Its import is no part of the wait.

    started = time.perf_counter()
    for number in range(len(job.turns)):
        answer = await turn(f"Request {number}: please look into my case.")
        assert answer.startswith("All done."), answer[:300]
    print(time.perf_counter() - started)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
