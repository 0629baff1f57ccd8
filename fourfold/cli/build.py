"""From a command's options to an agent."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fourfold import Agent, ConfigurationError, Tool
from fourfold import tools as built_in
from fourfold.cli.earlier import Earlier
from fourfold.cli.home import default_store
from fourfold.cli.options import AgentOptions, given
from fourfold.cli.terminal import notice
from fourfold.models.address import variable
from fourfold.models.providers import PROVIDERS
from fourfold.service.config import Config, load_config
from fourfold.service.declared import Declared, Environment, load_definition
from fourfold.service.importing import load, load_agent, load_tools
from fourfold.service.reading import is_document
from fourfold.stores import MemoryStore, Store
from fourfold.support.values import Json
from fourfold.tools import Toolset, calculator

_NAME = "agent"
_MODEL_BY_KEY = {
    "ANTHROPIC_API_KEY": "anthropic:claude-opus-5-6",
    "ANTHROPIC_AUTH_TOKEN": "anthropic:claude-opus-5-6",
    "OPENAI_API_KEY": "openai:gpt-6.2-sol",
}


@dataclass(frozen=True)
class Built:
    agent: Agent[Any, Any]
    deps: Any
    options: AgentOptions
    """With the model that was chosen, so that they build the same agent again."""
    folder: Path
    store_is_agents: bool
    declared: Declared | None = None

    @property
    def is_kept(self) -> bool:
        return not isinstance(self.agent.store, MemoryStore)


def build(
    options: AgentOptions, store: Store | None = None, earlier: Earlier | None = None
) -> Built:
    """`store` is where a run that is to go on was found."""
    folder = Path.cwd()
    tools = [found for spec in options.tools or () for found in load_tools(spec)]
    tools += _built_in_tools(options)
    is_declared = is_document(options.agent or "")
    if options.config and not is_declared:
        raise ConfigurationError("--config needs --agent FILE, a definition in JSON or YAML")
    own = own_store(options.agent) if options.agent is not None and options.store is None else None
    chosen = store or (options.store if options.store is not None else own or default_store())
    if earlier and options.model is None and not is_declared:
        name = _NAME if options.agent is None else load_agent(options.agent).name
        options = replace(options, model=earlier.model(options.agent, name, chosen))
    if options.agent is None and options.model is None:
        options = replace(options, model=_default_model())
    declared = _declared(options, tools, chosen) if is_declared else None
    agent = _limited(declared.agent, options) if declared else _agent(options, tools, chosen)
    deps = None if options.deps is None else load(options.deps)
    return Built(agent, deps, anchored(options), folder, agent.store is own, declared)


def anchored(options: AgentOptions) -> AgentOptions:
    """With paths that mean the same from any folder."""
    names = ["config", "mcp", "index", "files"] + ["agent"] * is_document(options.agent or "")
    paths = {name: path for name in names if (path := getattr(options, name))}
    whole: Json = {name: str(Path(path).expanduser().absolute()) for name, path in paths.items()}
    return replace(options, **whole)


def _declared(options: AgentOptions, tools: list[Tool | Toolset], store: Store | str) -> Declared:
    """The options' tools become types that the definition may use."""
    for name in ("model", "strategy", "instructions", "calculator", "mcp"):
        if getattr(options, name) is not None:
            raise ConfigurationError(
                f"--{name} does not go with a definition: set it there, or in --config"
            )
    definition = load_definition(options.agent or "")
    config = load_config(options.config) if options.config else Config()
    return Environment(config, tools=tools).build(definition, store=store)


def _built_in_tools(options: AgentOptions) -> Iterator[Tool | Toolset]:
    if options.write and not options.files:
        raise ConfigurationError("--write needs --files FOLDER")
    if options.allow_secret and not options.files:
        raise ConfigurationError("--allow-secret needs --files FOLDER")
    if options.embedder and not options.index:
        raise ConfigurationError("--embedder needs --index FILE")
    if any("@" in (url or "") for url in (options.opensearch, options.searxng)):
        raise ConfigurationError(
            "a run's options are saved, so a URL may hold no password. "
            "For OpenSearch, set OPENSEARCH_USERNAME and OPENSEARCH_PASSWORD."
        )
    if options.mcp:
        yield from built_in.mcp_servers(options.mcp)
    if options.index:
        if not Path(options.index).expanduser().is_file():
            raise ConfigurationError(
                f"there is no index {options.index}; `fourfold index` makes one"
            )
        yield built_in.Index(options.index, options.embedder).tool()
    if options.opensearch:
        user, password = map(os.environ.get, ("OPENSEARCH_USERNAME", "OPENSEARCH_PASSWORD"))
        auth = (user, password or "") if user else None
        yield from built_in.OpenSearch(options.opensearch, auth=auth).tools()
    if options.fetch:
        yield built_in.fetch_tool()
    if options.searxng:
        yield built_in.search_tool(options.searxng)
    if options.python:
        yield built_in.python_tool()
    if options.files:
        yield from built_in.file_tools(
            options.files, write=bool(options.write), allow_secrets=options.allow_secret or ()
        )


def own_store(spec: str) -> Store | None:
    """The database of the user's agent, if it has one."""
    if is_document(spec):
        return None
    store = load_agent(spec).store
    return None if isinstance(store, MemoryStore) else store


def _agent(
    options: AgentOptions, tools: list[Tool | Toolset], store: Store | str
) -> Agent[Any, Any]:
    settings = given(
        model=options.model,
        strategy=options.strategy,
        store=store,
        instructions=options.instructions,
    )
    base = (
        Agent(settings.pop("model"), name=_NAME)
        if options.agent is None
        else load_agent(options.agent)
    )
    tools = [*base.tools, *tools]
    wants_calculator = options.agent is None if options.calculator is None else options.calculator
    if not wants_calculator and options.calculator is not None:
        tools = [found for found in tools if found is not calculator]
    elif wants_calculator and all(found.name != calculator.name for found in tools):
        tools.append(calculator)
    return _limited(base.replace(**settings, tools=tools), options)


def _limited(agent: Agent[Any, Any], options: AgentOptions) -> Agent[Any, Any]:
    limits = given(
        steps=options.max_steps,
        tokens=options.max_tokens,
        cost=options.max_cost,
        seconds=options.max_seconds,
    )
    return agent.replace(limits=replace(agent.limits, **limits))


def _default_model() -> str:
    for key, model in _MODEL_BY_KEY.items():
        if variable(key):
            notice(f"Using {model}, because {key} is set. --model picks another.")
            return model
    for prefix, provider in PROVIDERS.items():
        if name := next(filter(variable, provider.key_variables), None):
            notice(f"A local model will run. To use {name}, give --model {prefix}:NAME.")
            return "local"
    notice("No API key is set, so a local model will run. --model picks another.")
    return "local"
