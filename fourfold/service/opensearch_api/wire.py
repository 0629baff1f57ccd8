"""How OpenSearch reads a request and words a refusal."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict

from fourfold.service.access import User, caller
from fourfold.service.refusals import HttpError
from fourfold.support.values import encodable, shorten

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
    """Refuses a query parameter that OpenSearch would act on, rather than ignore it."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        known = _COSMETIC | {field.alias for field in self.dependant.query_params}

        async def handle_strictly(request: Request) -> Response:
            if unknown := sorted(request.query_params.keys() - known):
                raise HttpError(400, f"The query parameter [{unknown[0]}] is not supported.")
            return await handle(request)

        return handle_strictly
