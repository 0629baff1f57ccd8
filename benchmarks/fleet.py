"""fourfold's fleet beside pydantic-ai's Temporal integration, on one server and one scripted model.

Usage: .ci/with-postgres .ci/with-temporal VENVS/fourfold/bin/python benchmarks/fleet.py VENVS
"""

import asyncio
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from run import ENVIRONMENT, model_server
from script import Script

STEPS = 10
# The venv, the adapter, and a number of runs that takes some seconds.
CONTENDERS = {
    "fourfold": ("fourfold", "fleet_ours", 150),
    "pydantic-ai": ("pydantic_ai", "fleet_pydantic_ai", 25),
}


async def checked(run, script: Script) -> float:
    started = time.perf_counter()
    assert await run(script.prompt()) == script.expected()
    return time.perf_counter() - started


async def latency(run, steps: int) -> float:
    return statistics.median([await checked(run, Script(steps=steps)) for _ in range(5)])


async def measure(adapter, runs: int, with_latency: bool) -> dict[str, float]:
    async with adapter.runners() as (remote, local):
        await asyncio.gather(*[checked(remote, Script(steps=1)) for _ in range(8)])
        started = time.perf_counter()
        await asyncio.gather(*[checked(remote, Script(steps=STEPS, seed=n)) for n in range(runs)])
        found = {"steps_per_s": runs * STEPS / (time.perf_counter() - started)}
        if with_latency:
            bare, long = [await latency(remote, n) - await latency(local, n) for n in (0, STEPS)]
            found |= {"run_ms": bare * 1e3, "step_ms": (long - bare) / STEPS * 1e3}
        return found


def compare(venvs: Path, env: dict[str, str]) -> None:
    print("| Contender | Added to a run | Added to a step | Steps a second, 1 worker | 2 workers |")
    print("| --- " * 5 + "|")
    for name, (venv, adapter, runs) in CONTENDERS.items():
        command, found = [venvs / venv / "bin/python", __file__, adapter], []
        with ExitStack() as stack:
            for first in ("latency", ""):
                worker = subprocess.Popen([*command, "work"], env=env, stdout=subprocess.PIPE)
                stack.enter_context(worker)
                stack.callback(worker.kill)
                worker.stdout.readline()
                found.append(
                    json.loads(subprocess.check_output([*command, str(runs), first], env=env))
                )
        one, two = found
        print(
            f"| {name} | {one['run_ms']:.0f} ms | {one['step_ms']:.1f} ms "
            f"| {one['steps_per_s']:.0f} | {two['steps_per_s']:.0f} |"
        )


def main(venvs: Path) -> None:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from temporal_server import TemporalServer

    with (
        tempfile.TemporaryDirectory() as folder,
        TemporalServer(folder) as temporal,
        model_server(venvs / "floor/bin/python") as url,
    ):
        store = os.environ["FOURFOLD_TEST_POSTGRES"]
        compare(
            venvs,
            ENVIRONMENT | {"TEMPORAL_ADDRESS": temporal.address, "MODEL_URL": url, "STORE": store},
        )


if __name__ == "__main__":
    if len(sys.argv) == 2:
        main(Path(sys.argv[1]).resolve())
    else:
        module = importlib.import_module(f"contenders.{sys.argv[1]}")
        if sys.argv[2] == "work":
            asyncio.run(module.work())
        else:
            print(json.dumps(asyncio.run(measure(module, int(sys.argv[2]), bool(sys.argv[3])))))
