#!/bin/sh
# Every figure of docs/performance.md. Usage, from the project's folder: benchmarks/all.sh VENVS
set -eu
venvs=$(mkdir -p "$1" && cd "$1" && pwd)
puzzles=$PWD/../shared/data/tasks/game24.jsonl
export HF_HUB_DISABLE_TELEMETRY=1

benchmarks/setup.sh "$venvs"
uv venv --quiet --allow-existing --python 3.11 "$venvs/fourfold"
uv pip install --quiet --compile-bytecode --reinstall-package fourfold --python "$venvs/fourfold" \
    --constraint constraints.txt ".[all]" pytest
python=$venvs/fourfold/bin/python
cd benchmarks

# A miss is reported, and the rest still runs.
$python bill/run.py "$venvs" --seed 7 -m tuned | $python bill/targets.py || true

compare() {
    results=$venvs/$1.json
    shift
    $python run.py --venvs "$venvs" --rounds 3 --json "$results" "$@"
    $python targets.py "$results" || true
}
compare steps -w step10 step100 concurrent burst paced cold otel \
    -c fourfold fourfold-chat fourfold+aiohttp agno+aiohttp agno-openai+aiohttp autogen+aiohttp \
    sdk-post+aiohttp httpx+aiohttp aiohttp
compare responses -w step10 step100 \
    -c fourfold-responses agno-responses+aiohttp openai-agents-responses+aiohttp
compare durable -w durable disk \
    -c fourfold fourfold+aiohttp langgraph-delta+aiohttp pydantic-ai+aiohttp

$python scale.py
"$venvs/autogen/bin/python" bus_autogen.py
$python plans.py
$python limits.py
[ ! -e "$puzzles" ] || $python game24.py "$puzzles" 3
$python durable.py "$FOURFOLD_TEST_POSTGRES"
$python large_store.py
$python service.py
$python features.py
$python retrieval.py
$python fleet.py "$venvs"
