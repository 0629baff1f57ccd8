"""LATS against independent sampling on Game of 24, at the same number of model calls.

The model is a seeded simulation, not a language model. Its policy makes a move that keeps the
puzzle solvable, except that with probability `noise` it makes a random one. Its value function
says whether a state is solvable, except that with the same probability it gives a random score.
It learns nothing from lessons. Both methods get a perfect check of final answers, for free.
Each cell is the share solved, and the mean number of calls, over every puzzle with every seed.

Usage: python game24.py PUZZLES.jsonl [SEEDS]
"""

import asyncio
import json
import random
import re
import sys
from fractions import Fraction
from functools import cache
from itertools import permutations, product
from pathlib import Path

from fourfold import Agent, Limits, Verifier, tool
from fourfold.strategies import LATS
from fourfold.testing import ScriptedModel, call

PUZZLES = 100
BUDGETS = (50, 200)
NOISES = (0.3, 0.6, 0.9)
State = tuple[Fraction, ...]


@cache
def moves(state: State) -> list[State]:
    after = set()
    for (i, a), (j, b) in permutations(enumerate(state), 2):
        rest = [n for k, n in enumerate(state) if k not in (i, j)]
        for made in (a + b, a - b, a * b, *([a / b] if b else [])):
            after.add(tuple(sorted([*rest, made])))
    return sorted(after)


@cache
def solvable(state: State) -> bool:
    return state == (24,) or any(map(solvable, moves(state)))


def written(state: State) -> str:
    return f"left: {' '.join(map(str, state))};"


def latest_state(text: str) -> State:
    return tuple(sorted(map(Fraction, re.findall(r"left: ([^;]*);", text)[-1].split())))


@tool(effect="read")
async def combine(to: str) -> str:
    """Combine two of the numbers."""
    return to


def simulated(noise: float, value_noise: float, seed: str) -> ScriptedModel:
    rng = random.Random(seed)

    def turn(request):
        history = request.history
        if not (request.use_tools or request.schema):  # For a lesson.
            return "That path failed."
        if request.schema:  # For a score.
            work = history.messages[-1].text.rpartition("Result: ")[2]
            score = (
                rng.random() if rng.random() < value_noise else float(solvable(latest_state(work)))
            )
            return json.dumps({"passed": score > 0.5, "score": score})
        shown = [m.results[0].text for m in history if m.role == "tool"]
        state = latest_state(shown[-1] if shown else history.messages[0].text)
        if len(state) == 1:
            return str(state[0])
        good = [move for move in moves(state) if solvable(move)]
        options = good if good and rng.random() >= noise else moves(state)
        return call("combine", to=written(rng.choice(options)))

    return ScriptedModel(turn, record=False)


async def solve(
    task: str, seed: int, noise: float, budget: int, strategy, value_noise: float
) -> tuple[bool, int]:
    """Run the strategy again and again until it passes or the calls are spent."""
    model, spent = simulated(noise, value_noise, f"{task}{noise}/{seed}"), 0
    check = Verifier(check=lambda answer: answer == "24")
    while spent < budget:
        limits = Limits(steps=budget - spent)
        agent = Agent(model, tools=[combine], strategy=strategy, actors=[check], limits=limits)
        result = await agent.run(task)
        spent += result.usage.requests
        if result.status == "completed":
            return True, spent
    return False, budget


async def main(rows: list[dict], seeds: int) -> None:
    numbers = [
        re.findall(r"\d+", str(row["numbers"])) for row in random.Random(0).sample(rows, PUZZLES)
    ]
    tasks = [written(tuple(map(Fraction, four))) for four in numbers]
    runs = list(product(tasks, range(seeds)))
    scoring, unscored = LATS(depth=4), LATS(depth=4, model_weight=0)
    print("| Noise | Calls allowed | Sampling | LATS | Exact value function | No value function |")
    print("| --- " * 6 + "|")
    for noise in NOISES:
        for budget in BUDGETS:
            cells = []
            for way in (("react", noise), (scoring, noise), (scoring, 0), (unscored, 0)):
                found = [await solve(*run, noise, budget, *way) for run in runs]
                solved, calls = (sum(column) / len(runs) for column in zip(*found, strict=True))
                cells.append(f"{solved:.1%}, {calls:.0f}")
            print(f"| {noise} | {budget} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    puzzles = [json.loads(line) for line in Path(sys.argv[1]).read_text().splitlines()]
    asyncio.run(main(puzzles, seeds=int(sys.argv[2]) if sys.argv[2:] else 1))
