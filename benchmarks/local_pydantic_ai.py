"""The tasks of several steps under pydantic-ai, on the llama.cpp server that LocalModel starts.

It needs `pip install "pydantic-ai-slim[openai]"`. SmolLM2's own chat template drops the tools, so
the server gets one that shows them and reads calls in the form that the model was trained on.
"""

import argparse
import asyncio
from collections import Counter
from pathlib import Path

from local_sets import Task
from local_sets.several_steps import SEVERAL_STEPS
from pydantic_ai import Agent, ModelRetry, Tool, capture_run_messages
from pydantic_ai.exceptions import AgentRunError
from pydantic_ai.messages import ToolReturnPart
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.usage import RunUsage, UsageLimits

from fourfold import tool
from fourfold.models import LocalModel
from fourfold.tools import ToolError

TEMPLATE = Path(__file__).with_name("local_sets") / "smollm2_tools.jinja"
INSTRUCTIONS = (
    "Solve the request step by step, with only the tools that it needs. "
    "Never guess a value that a tool can give."
)


def as_theirs(function) -> Tool:
    """The same name, description and schema. An error goes back to the model, as ours does."""
    ours = tool(function)

    async def run(**arguments):
        try:
            result = ours.fn(**ours.validate(arguments))
            return await result if asyncio.iscoroutine(result) else result
        except (ToolError, ValueError) as error:
            raise ModelRetry(str(error)) from error

    return Tool.from_schema(run, ours.name, ours.description, ours.parameters)


async def solve(model: OpenAIChatModel, task: Task, usage: RunUsage) -> bool:
    tools = [as_theirs(function) for function in task.tools]
    agent = Agent(model, instructions=INSTRUCTIONS, tools=tools, retries=3)
    with capture_run_messages() as messages:
        try:
            limits = UsageLimits(request_limit=20)
            answer = (await agent.run(task.text, usage=usage, usage_limits=limits)).output
        except AgentRunError as error:
            answer = ""
            print(f"  {error}")
    parts = [part for message in messages for part in message.parts]
    returns = [part for part in parts if isinstance(part, ToolReturnPart)]
    called = [part.tool_name for part in returns if part.outcome == "success"]
    solved = Counter(called) >= Counter(task.needs.split()) and task.check(answer)
    word = "solved" if solved else "missed"
    print(f"  {word} ({described(usage)}): {task.text} -> {called} -> {answer[:80]!r}", flush=True)
    return solved


def described(usage: RunUsage) -> str:
    return (
        f"{usage.requests} requests, {usage.input_tokens} tokens in "
        f"({usage.cache_read_tokens} cached), {usage.output_tokens} out"
    )


async def main(tasks: list[Task]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="as for LocalModel")
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    local = LocalModel(options.source, threads=options.threads, chat_template=TEMPLATE.read_text())
    async with local:
        provider = OpenAIProvider(base_url=f"{local.server.url}/v1", api_key=local.server.key)
        settings = {"temperature": 0, "max_tokens": 256, "timeout": 3600}
        model = OpenAIChatModel(local.name, provider=provider, settings=settings)
        solved, total = 0, RunUsage()
        for task in tasks:
            usage = RunUsage()
            solved += await solve(model, task, usage)
            total += usage
        print(f"pydantic-ai: {solved} of {len(tasks)} solved, {described(total)}")


if __name__ == "__main__":
    asyncio.run(main(SEVERAL_STEPS))
