"""OpenSearch's agent API, under /_plugins/_ml."""

from __future__ import annotations

from fastapi import APIRouter

from fourfold.service.hub import Hub
from fourfold.service.opensearch_api import agents, execution, memory
from fourfold.service.opensearch_api.wire import StrictRoute, error_response

__all__ = ["error_response", "router"]


def router(hub: Hub) -> APIRouter:
    routes = APIRouter(prefix="/_plugins/_ml", tags=["OpenSearch"], route_class=StrictRoute)
    for part in (agents, execution, memory):
        part.add_routes(routes, hub)
    return routes
