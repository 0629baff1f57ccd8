"""Options that several commands take. A field added to a group appears on each of them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fourfold.models.providers import PROVIDERS


def _text(metavar: str, help: str, *flags: str) -> Any:
    return Option(*flags, metavar=metavar, help=help)


Run = Annotated[str, Argument(metavar="RUN", help="The run's id, or its beginning.")]
StoreUrl = Annotated[
    str | None,
    _text(
        "URL",
        "sqlite:///FILE, postgresql://... or memory. "
        "Default: FOURFOLD_STORE, or else SQLite in your data folder.",
    ),
]
ServedAgents = Annotated[
    list[str] | None, _text("MODULE:NAME|FILE", "An Agent or a definition. May be repeated.")
]
Verbose = Annotated[
    bool, Option("--verbose", "-v", help="Print log events and tracebacks on stderr.")
]


@dataclass(frozen=True)
class Scope:
    name: Annotated[str | None, _text("TEXT", "Only runs of the agent with this name.")] = None
    owner: Annotated[str | None, _text("TEXT", "Only runs of this owner; '' is none.")] = None


@dataclass(frozen=True)
class AgentOptions:
    model: Annotated[
        str | None,
        _text(
            "M",
            f"PROVIDER:NAME or local[:REPO or PATH]. Providers: {', '.join(PROVIDERS)}. "
            "Default: Anthropic or OpenAI if its key is set, or else local.",
            "--model",
            "-m",
        ),
    ] = None
    strategy: Annotated[
        str | None, _text("S", "react (the default), plan-execute, reflexion, lats or auto.")
    ] = None
    store: StoreUrl = None
    agent: Annotated[
        str | None,
        _text(
            "MODULE:NAME|FILE",
            "Your Agent, whose settings the other options override, or a JSON or YAML definition.",
        ),
    ] = None
    config: Annotated[
        str | None, _text("FILE", "The models, indexes and servers that a definition names.")
    ] = None
    tools: Annotated[
        list[str] | None, _text("MODULE:NAME", "Your tool, or a list of tools. May be repeated.")
    ] = None
    calculator: Annotated[
        bool | None, Option(help="Offer the calculator. Default: yes, except with --agent.")
    ] = None
    mcp: Annotated[str | None, _text("FILE", "Offer the servers of an mcpServers file.")] = None
    index: Annotated[str | None, _text("FILE", "Offer search over this index.")] = None
    embedder: Annotated[str | None, _text("E", "The index's embedder, if it is not local.")] = None
    opensearch: Annotated[str | None, _text("URL", "Offer search over this cluster.")] = None
    fetch: Annotated[bool | None, Option("--fetch", help="Offer reading public pages.")] = None
    searxng: Annotated[str | None, _text("URL", "Offer web search through this server.")] = None
    python: Annotated[bool | None, Option("--python", help="Offer the Python sandbox.")] = None
    files: Annotated[str | None, _text("FOLDER", "Offer reading the files under it.")] = None
    write: Annotated[bool | None, Option("--write", help="With --files, also writing.")] = None
    allow_secret: Annotated[
        list[str] | None, _text("GLOB", "With --files, a secret to open too. May be repeated.")
    ] = None
    deps: Annotated[str | None, _text("MODULE:NAME", "What tools receive as ctx.deps.")] = None
    instructions: Annotated[str | None, _text("TEXT", "The agent's instructions.")] = None
    max_steps: Annotated[int | None, _text("N", "Limit on model requests. Default: 50.")] = None
    max_tokens: Annotated[int | None, _text("N", "Limit on the run's tokens.")] = None
    max_cost: Annotated[float | None, _text("USD", "Limit on the run's cost.")] = None
    max_seconds: Annotated[float | None, _text("N", "Limit on the run's time.")] = None


@dataclass(frozen=True)
class TurnOptions:
    attach: Annotated[
        list[Path] | None, _text("FILE", "An image, a PDF or a text file. May be repeated.")
    ] = None
    conversation: Annotated[
        str | None, _text("ID", "Carry history from the runs with the same ID.")
    ] = None
    owner: Annotated[str | None, _text("TEXT", "Whose run and conversation it is.")] = None
    param: Annotated[
        list[str] | None, _text("NAME=VALUE", "Fills ${parameters.NAME}. May be repeated.")
    ] = None


@dataclass(frozen=True)
class OutputOptions:
    as_json: Annotated[bool, Option("--json", help="Print only one JSON object.")] = False
    verbose: Verbose = False


def given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of each dataclass parameter, and pass the command the dataclass."""
    groups: dict[str, Any] = {}
    flat: list[inspect.Parameter] = []
    for parameter in inspect.signature(command, eval_str=True).parameters.values():
        if is_dataclass(parameter.annotation):
            groups[parameter.name] = parameter.annotation
            flat += inspect.signature(groups[parameter.name]).parameters.values()
        else:
            flat.append(parameter)

    @wraps(command)
    def call(**given: Any) -> None:
        filled = {
            name: group(**{field: given.pop(field) for field in group.__dataclass_fields__})
            for name, group in groups.items()
        }
        command(**given, **filled)

    signature = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])
    call.__signature__ = signature  # type: ignore[attr-defined]
    call.__annotations__ = {p.name: p.annotation for p in flat}
    return call
