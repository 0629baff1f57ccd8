"""An agent's tools, by name and as a model is shown them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from fourfold.errors import ConfigurationError
from fourfold.history import ToolSpec, ToolSpecs
from fourfold.support.values import shorten
from fourfold.tools.portable import portable_names
from fourfold.tools.tool import Tool


class Toolbox(Mapping[str, Tool]):
    def __init__(self, tools: Iterable[Tool]) -> None:
        self._tools: dict[str, Tool] = {}
        self._removed: set[str] = set()
        for tool in tools:
            if self._tools.setdefault(tool.name, tool) is not tool:
                raise ConfigurationError(
                    f"two tools are named {tool.name!r}; rename one with tool(fn, name=...)"
                )
            if "self" in tool.call.parameters:
                raise ConfigurationError(
                    f"tool {tool.name!r} is a method: take it from an object, not from the class"
                )
        self.shown = {s: self._tools[real] for s, real in portable_names(self._tools).items()}
        self.specs = ToolSpecs(
            ToolSpec(name=name, description=tool.description, parameters=tool.shown_parameters)
            for name, tool in self.shown.items()
        )

    @property
    def names(self) -> str:
        """As a model knows them."""
        return shorten(", ".join(self.shown), 4000) or "none"

    def only(self, offered: ToolSpecs, *spare: Tool) -> Toolbox:
        """Those of the tools, or else of the spare ones, that a run was once offered."""
        known = {tool.name: tool for tool in spare} | self.shown
        kept = Toolbox(known[spec.name] for spec in offered.all if spec.name in known)
        kept._removed = {spec.name for spec in offered.all} - known.keys()
        return kept

    def was_offered(self, name: str) -> bool:
        """Also if a deploy has since removed it, which must not change the shape of a run."""
        return name in self._tools or name in self._removed

    def real_name(self, shown: str) -> str:
        """The tool's own name, where the model was shown another that providers accept."""
        return tool.name if (tool := self.shown.get(shown)) else shown

    def __getitem__(self, name: str) -> Tool:
        return self._tools[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tools)

    def __len__(self) -> int:
        return len(self._tools)
