"""What a job costs in dollars and in waiting, as one line of JSON for each framework."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import urllib.request
from pathlib import Path
from typing import Any

import jobs

HERE = Path(__file__).resolve().parent
FRAMEWORKS = ("fourfold", "pydantic_ai", "langgraph", "strands")
ENVIRONMENT = {
    "PATH": os.environ["PATH"],
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
}


def measure(
    venvs: Path, port: int, framework: str, mode: str, job: str, seed: int
) -> dict[str, Any]:
    url = f"http://127.0.0.1:{port}/{job}/{seed}/{framework}-{mode}"
    python = venvs / framework / "bin" / "python"
    command = [python, HERE / "contenders.py", framework, mode, job, str(seed), url]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, check=False)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/bill") as reply:
        bill = json.load(reply)
    if done.returncode or not bill["finished"]:
        return {"error": done.stderr.strip()[-400:]}
    return {**bill, "seconds": float(done.stdout.split()[-1])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("venvs", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-j", "--jobs", nargs="+", choices=jobs.NAMES, default=jobs.NAMES)
    parser.add_argument("-c", "--frameworks", nargs="+", choices=FRAMEWORKS, default=FRAMEWORKS)
    parser.add_argument(
        "-m", "--modes", nargs="+", default=("default", "tuned"), help="for the peers"
    )
    args = parser.parse_args()
    command = [args.venvs / "floor" / "bin" / "python", HERE / "provider.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=ENVIRONMENT) as server:
        try:
            assert server.stdout
            port = int(server.stdout.readline())
            for job in args.jobs:
                for framework in args.frameworks:
                    for mode in ("default",) if framework == "fourfold" else args.modes:
                        found = measure(args.venvs, port, framework, mode, job, args.seed)
                        print(
                            json.dumps({"job": job, "framework": framework, "mode": mode, **found})
                        )
                        sys.stdout.flush()
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
