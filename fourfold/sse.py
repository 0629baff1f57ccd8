"""A run's events as server-sent events, for FastAPI and Starlette (extra `server`)."""

from fourfold.service.streams import sse_response

__all__ = ["sse_response"]
