"""From a command's options to an agent."""

from __future__ import annotations

import importlib
import os
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

from fourfold import Agent, ConfigurationError, Tool, tool
from fourfold import tools as built_in
from fourfold.cli.home import default_store
from fourfold.cli.options import AgentOptions
from fourfold.cli.terminal import notice
from fourfold.stores import MemoryStore, Store
from fourfold.tools import Toolset, calculator

_MODEL_BY_KEY = {
    "ANTHROPIC_API_KEY": "anthropic:claude-opus-5-6",
    "ANTHROPIC_AUTH_TOKEN": "anthropic:claude-opus-5-6",
    "OPENAI_API_KEY": "openai:gpt-5.2",
}


@dataclass(frozen=True)
class Built:
    agent: Agent[Any, Any]
    deps: Any
    options: AgentOptions
    """With the model that was chosen, so that they build the same agent again."""
    folder: Path
    store_is_agents: bool


def build(options: AgentOptions, store: Store | None = None) -> Built:
    """`store` is where a run that is to go on was found."""
    folder = Path.cwd()
    tools = [found for spec in options.tools or () for found in _load_tools(spec)]
    tools += _built_in_tools(options)
    if options.agent is None and options.model is None:
        options = replace(options, model=_default_model())
    own = own_store(options.agent) if options.agent is not None and options.store is None else None
    chosen = store or (options.store if options.store is not None else own or default_store())
    agent = _agent(options, tools, chosen)
    deps = None if options.deps is None else load(options.deps)
    return Built(agent, deps, options, folder, store_is_agents=agent.store is own)


def _built_in_tools(options: AgentOptions) -> Iterator[Tool | Toolset]:
    if options.write and not options.files:
        raise ConfigurationError("--write needs --files FOLDER")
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
        yield from built_in.file_tools(options.files, write=bool(options.write))


def own_store(spec: str) -> Store | None:
    """The database of the user's agent, if it has one."""
    store = _load_agent(spec).store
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
    base = Agent(settings.pop("model")) if options.agent is None else _load_agent(options.agent)
    limits = given(
        steps=options.max_steps,
        tokens=options.max_tokens,
        cost=options.max_cost,
        seconds=options.max_seconds,
    )
    tools = [*base.tools, *tools]
    wants_calculator = options.agent is None if options.calculator is None else options.calculator
    if not wants_calculator and options.calculator is not None:
        tools = [found for found in tools if found is not calculator]
    elif wants_calculator and all(found.name != calculator.name for found in tools):
        tools.append(calculator)
    return base.replace(**settings, tools=tools, limits=replace(base.limits, **limits))


def load(spec: str) -> Any:
    """What `module:name` names. The module is looked for in the current folder first."""
    module, _, name = spec.partition(":")
    if not name or module.endswith(".py") or "/" in module or not module.partition(".")[0]:
        raise ConfigurationError(f"{spec!r} is not MODULE:NAME, such as shop.tools:refund")
    if os.getcwd() not in sys.path[:1]:
        sys.path.insert(0, os.getcwd())
    try:
        return attrgetter(name)(importlib.import_module(module))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.name == "<module>"]
        where = f" ({own[0].filename}, line {own[0].lineno})" if own else ""
        raise ConfigurationError(
            f"cannot load {spec}: {type(error).__name__}: {error}{where}"
        ) from error


def _load_agent(spec: str) -> Agent[Any, Any]:
    found = load(spec)
    if not isinstance(found, Agent):
        raise ConfigurationError(f"{spec} is of type {type(found).__name__}, not an Agent")
    return found


def _load_tools(spec: str) -> list[Tool | Toolset]:
    found = load(spec)
    items = found if isinstance(found, list | tuple) else [found]
    for item in items:
        if not (callable(item) or isinstance(item, Toolset)):
            hint = "; use --agent" if isinstance(item, Agent) else ""
            raise ConfigurationError(f"{spec} gives {type(item).__name__}, not a tool{hint}")
    return [item if isinstance(item, Tool | Toolset) else tool(item) for item in items]


def _default_model() -> str:
    for variable, model in _MODEL_BY_KEY.items():
        if os.environ.get(variable, "").strip():
            notice(f"Using {model}, because {variable} is set. --model picks another.")
            return model
    notice("No API key is set, so a local model will run. --model picks another.")
    return "local"


def given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}
