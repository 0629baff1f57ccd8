"""Repairs a function with Reflexion. Each attempt is tested in the sandbox (extra `sandbox`).

python examples/code_repair.py [--model anthropic:claude-opus-5-6]

The scripted model's first repair misses a bug. The failing test becomes a lesson for the second.
"""

import argparse
import asyncio

from fourfold import Agent, Verifier
from fourfold.models import Model
from fourfold.testing import ScriptedModel, call
from fourfold.tools.code_check import passes_tests
from fourfold.tools.sandbox import python_tool

BROKEN = """\
def median(values):
    return values[len(values) // 2]
"""
TESTS = """
def test_unsorted():
    assert median([9, 1, 5]) == 5

def test_even_count():
    assert median([4, 1, 3, 2]) == 2.5
"""
HALF_REPAIRED = """\
def median(values):
    return sorted(values)[len(values) // 2]
"""
REPAIRED = """\
def median(values):
    ordered, middle = sorted(values), len(values) // 2
    return (ordered[middle] + ordered[~middle]) / 2
"""


def scripted() -> Model:
    return ScriptedModel(
        call("python", code=f"{BROKEN}median([9, 1, 5])"),
        f"```python\n{HALF_REPAIRED}```",
        "With an even count, average the two middle values.",
        f"```python\n{REPAIRED}```",
    )


async def main(model: Model | str) -> None:
    agent = Agent(
        model,
        name="code-repair",
        instructions="Repair the code. Answer with the whole function in one python block.",
        tools=[python_tool()],
        strategy="reflexion",
        actors=[Verifier(check=passes_tests(TESTS))],
    )
    result = await agent.run(f"This gives wrong medians:\n\n{BROKEN}")
    for lesson in result.lessons:
        print(f"lesson: {lesson}")
    print(f"{result.status}:\n{result.output}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", help="default: a scripted model, which needs no key")
    asyncio.run(main(parser.parse_args().model or scripted()))
