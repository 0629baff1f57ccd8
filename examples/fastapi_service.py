"""A service that streams a run, and cancels it when the client disconnects.

python examples/fastapi_service.py [--model anthropic:claude-opus-5-6] [--port 8000]
curl -N localhost:8000/runs -H 'content-type: application/json' -d '{"task": "What is 6 * 7?"}'
"""

import argparse
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

import uvicorn
from fastapi import Body, FastAPI, HTTPException, Response

from fourfold import Agent, ConfigurationError, Limits, ToolCall, UnknownRunError
from fourfold.history import ToolResults
from fourfold.models import Model, ModelRequest
from fourfold.sse import sse_response
from fourfold.testing import ScriptedModel, call
from fourfold.tools import calculator


def create_app(model: Model | str) -> FastAPI:
    agent = Agent(model, tools=[calculator], limits=Limits(steps=10, seconds=120))

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with agent:  # One agent, and one pool of connections, for every request.
            yield

    app = FastAPI(lifespan=lifespan)

    @app.post("/runs")
    async def start(task: Annotated[str, Body(embed=True, max_length=10_000)]) -> Response:
        try:
            # With several users, pass owner= here and below, so that each sees only their runs.
            return sse_response(agent.stream(task))
        except ConfigurationError as error:
            raise HTTPException(422, str(error)) from error

    @app.get("/runs/{run_id}")
    async def status(run_id: str) -> dict[str, Any]:
        try:
            result = await agent.result(run_id)
        except (UnknownRunError, ConfigurationError) as error:
            raise HTTPException(404, "no such run") from error
        if result is None:
            return {"status": "running"}
        return {"status": result.status, "reason": result.reason, "output": result.output}

    return app


def script(request: ModelRequest) -> str | ToolCall:
    """Stands in for a model: the same call whatever the task, and then its result."""
    if isinstance(last := request.history.messages[-1], ToolResults):
        return f"This is a scripted reply. 6 * 7 is {last.results[0].text}."
    return call("calculator", expression="6 * 7")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", help="default: a scripted model, which needs no key")
    parser.add_argument("--port", type=int, default=8000)
    args = parser.parse_args()
    model = args.model or ScriptedModel(script, latency=1, record=False)
    uvicorn.run(create_app(model), port=args.port)
