"""How many tasks a local model solves, and with how many requests and tokens.

A task is solved when the run completes, the needed tools succeeded, and the answer holds the value.
"""

import argparse
import asyncio
import time

from local_sets import Task
from local_sets.one_step import ONE_TOOL, SEVEN_TOOLS
from local_sets.several_steps import SEVERAL_STEPS

from fourfold import Agent, Limits, Result, Verifier
from fourfold.models import LocalModel, Model, Usage
from fourfold.strategies import NAMED

SETS = {"one-tool": ONE_TOOL, "seven-tools": SEVEN_TOOLS, "several-steps": SEVERAL_STEPS}


def describe(task: Task, result: Result) -> str:
    usage = result.usage
    calls = [(step.action.name, step.action.arguments) for step in result.steps if step.action]
    return (
        f"  {'solved' if task.is_solved(result) else 'missed'} ({usage.requests} requests, "
        f"{usage.input_tokens} in, {usage.cache_read_tokens} cached, {usage.output_tokens} out): "
        f"{task.text} -> {calls} -> {result.output[:80]!r}"
    )


async def measure(
    model: Model, tasks: list[Task], strategy: str, *, check: bool, max_steps: int
) -> str:
    """Run the tasks, print each as it ends, and return the totals."""
    solved, usage, start = 0, Usage(), time.perf_counter()
    for task in tasks:
        agent = Agent(
            model,
            tools=task.tools,
            strategy=strategy,
            actors=[Verifier(check=task.check)] if check else [],
            limits=Limits(steps=max_steps),
        )
        result = await agent.run(task.text)
        usage += result.usage
        solved += task.is_solved(result)
        print(describe(task, result), flush=True)
    seconds = (time.perf_counter() - start) / len(tasks)
    return (
        f"{solved} of {len(tasks)} solved, {usage.requests} requests, "
        f"{usage.input_tokens} tokens in ({usage.cache_read_tokens} cached), "
        f"{usage.output_tokens} out, {seconds:.1f} s a task"
    )


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", help="as for LocalModel")
    parser.add_argument("--tasks", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--strategy", nargs="+", choices=NAMED, default=["react"])
    parser.add_argument("--check", action="store_true", help="verify answers by the task's value")
    parser.add_argument("--max-steps", type=int, default=20, help="model requests for one task")
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    async with LocalModel(options.source, threads=options.threads) as model:
        print(model.description)
        for strategy in options.strategy:
            for name in options.tasks:
                totals = await measure(
                    model, SETS[name], strategy, check=options.check, max_steps=options.max_steps
                )
                print(f"{strategy}, {name}: {totals}", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
