"""How OpenSearch reads a request and words a refusal."""

from __future__ import annotations

import json
from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict

from fourfold.service.access import User, caller
from fourfold.service.refusals import HttpError
from fourfold.values import encodable, shorten

Caller = Annotated[User, Depends(caller)]
_COSMETIC = {"pretty", "human", "error_trace"}
_ERROR_TYPES = {
    400: "illegal_argument_exception",
    401: "security_exception",
    403: "security_exception",
    404: "resource_not_found_exception",
    429: "rejected_execution_exception",
}


class Closed(BaseModel):
    """A body whose unknown fields are refused by name."""

    model_config = ConfigDict(extra="forbid")


def error_response(error: HttpError) -> JSONResponse:
    """Both of OpenSearch's shapes: execute has `details`, and clients print `root_cause`."""
    reason = shorten(encodable(str(error)), 4000)
    cause = {"type": _ERROR_TYPES.get(error.status, "status_exception"), "reason": reason}
    body = {"error": {"root_cause": [cause], **cause, "details": reason}, "status": error.status}
    return JSONResponse(body, error.status)


def milliseconds(unix_time: float) -> int:
    return int(unix_time * 1000)


class StrictRoute(APIRoute):
    """Answers a malformed request with 400, and ignores no parameter that changes its meaning."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        known = _COSMETIC | {field.alias for field in self.dependant.query_params}

        async def handle_strictly(request: Request) -> Response:
            if unknown := sorted(request.query_params.keys() - known):
                raise HttpError(400, f"The query parameter [{unknown[0]}] is not supported.")
            if await request.body():
                await _check_json(request)
            try:
                return await handle(request)
            except RequestValidationError as error:
                raise HttpError(400, "; ".join(map(_problem, error.errors()[:10]))) from None

        return handle_strictly


async def _check_json(request: Request) -> None:
    if "json" not in request.headers.get("content-type", ""):
        raise HttpError(406, "Send Content-Type: application/json.")
    try:
        # Python reads NaN and lone surrogates, which could be stored but never sent back.
        json.dumps(await request.json(), allow_nan=False, ensure_ascii=False).encode()
    except ValueError as error:
        raise HttpError(400, f"The body is not valid JSON: {error}") from None


def _problem(error: dict[str, Any]) -> str:
    place = ".".join(map(str, error["loc"][1:] or error["loc"]))
    if error["type"] == "extra_forbidden":
        return f"[{place}] is not supported"
    return f"[{place}]: {error['msg']}"
