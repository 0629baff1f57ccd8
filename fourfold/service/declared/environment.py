"""Building declared agents from what the configuration names."""

from __future__ import annotations

from functools import partial
from typing import Any

from fourfold.agent import Agent
from fourfold.service.declared.agent_tool import Find
from fourfold.service.declared.agents import Declared, declare
from fourfold.service.declared.catalogue import Catalogue, named
from fourfold.service.declared.definition import Definition, load_definition
from fourfold.service.importing import load_agent
from fourfold.service.reading import is_document
from fourfold.stores import Store, resolve_store


class Environment(Catalogue):
    def agents(self) -> list[Agent[Any, Any] | Definition]:
        return [
            load_definition(self.config.path(name)) if is_document(name) else load_agent(name)
            for name in self.config.agents
        ]

    def build(
        self,
        definition: Definition,
        *,
        name: str | None = None,
        store: Store | str | None = None,
        find: Find | None = None,
    ) -> Declared:
        """Nothing is contacted. Without `find`, an AgentTool names one of `config.agents`."""
        shared = resolve_store(store)
        find = find or partial(self._find, shared)
        return declare(definition, self, name or definition.name, shared, find)

    async def _find(self, store: Store, agent_id: str) -> tuple[Agent[Any, Any], bool]:
        found = named({agent.name: agent for agent in self.agents()}, agent_id, "agents")
        return (found if isinstance(found, Agent) else self.build(found, store=store).agent), False
