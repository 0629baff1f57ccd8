"""A definition as an agent, and its requests and results in OpenSearch's form."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fourfold.agent import Agent
from fourfold.errors import ConfigurationError
from fourfold.messages import Approval, Observation
from fourfold.models.base import NoModel
from fourfold.service.declared.agent_tool import Find, agent_tool
from fourfold.service.declared.binding import Binding, ServerTools
from fourfold.service.declared.conduct import ALL_LIMITS, LIMITS, Conduct, Settings, refuse
from fourfold.service.declared.definition import Definition, ToolDefinition
from fourfold.service.declared.parameters import from_caller, is_reserved, names_in
from fourfold.service.declared.tool_types import MAKERS, MCP_TYPES
from fourfold.state.budget import Limits
from fourfold.state.result import Result
from fourfold.stores import Store
from fourfold.support.values import MAX_NESTING, Json, nesting
from fourfold.templates import as_text, fill
from fourfold.tools import Tool, Toolset

if TYPE_CHECKING:
    from fourfold.service.declared.catalogue import Catalogue

_NEEDLESS = {"_llm_interface", "response_filter", "llm_response_filter", "no_escape_params"}
"""They describe a provider's wire format, which our models know."""
_IGNORED = {"verbose", "disable_trace", "stop_when_no_tool_found", "executor_message_history_limit"}


@dataclass(frozen=True)
class Declared:
    agent: Agent[Any, Any]
    definition: Definition
    warning: str
    """Names the settings that have no effect here, if there are any."""
    _conduct: Conduct

    @property
    def has_memory(self) -> bool:
        return self.definition.type != "flow"

    def request(self, parameters: Mapping[str, Any]) -> tuple[str, Json]:
        """The task and the parameters for `agent.run`. Raises if one that is needed is missing,
        or if one would have no effect."""
        if nesting(dict(parameters)) > MAX_NESTING:
            raise ConfigurationError(f"parameters may be nested {MAX_NESTING} deep at most")
        refuse([k for k, v in parameters.items() if is_reserved(k) and v is not None])
        given = from_caller(parameters)
        self._conduct.check(given)
        self._conduct.refuse_at_once(given)
        question = as_text(given.get("question", ""))
        if "question" in given and not question.strip():
            raise ConfigurationError("the parameter 'question' is empty")
        # None says that the task is no question, and must not fill ${parameters.question}.
        return question or as_text(given), {"question": None} | given

    async def refuse_unread(self, parameters: Mapping[str, Any]) -> None:
        """What `request` cannot know of MCP servers and other agents. The run would fail for it."""
        refuse(await self._conduct.unread(from_caller(parameters), set()))

    def unseen_in(self, approval: Approval, parameters: Json) -> Json:
        """The run's parameters that may go into a waiting call, beyond the arguments it shows."""
        given = {
            k: v for k, v in from_caller(parameters).items() if k not in ("question", "verbose")
        }
        return given if approval.meta.agent else self._conduct.unseen_in_call(approval.tool, given)

    def outputs(
        self, result: Result[Any], *, verbose: bool = False, concealed: bool = False
    ) -> list[Json]:
        """The entries of `inference_results[0].output` that follow the memory's ids."""
        definition, answer = self.definition, as_text(result.output)
        if concealed and result.status != "completed":  # The output would report its steps.
            answer = "The agent stopped before it had an answer."
        seen = [] if concealed else [e for e in result.all(Observation) if not e.meta.agent]
        flagged = [spec.label for spec in definition.tools if spec.include_output_in_agent_response]
        if definition.is_flow:
            # From the run, since the definition may have been updated after it.
            texts = {event.call.name: event.text for event in seen}
            is_lone = definition.type == "flow" and len(texts) == 1
            if concealed or is_lone or result.status != "completed":
                return [{"name": "response", "result": answer}]
            filtered = [spec.label for spec in definition.tools if "output_filter" in spec.settings]
            return [
                {"name": name + ".output" * (name in filtered), "result": text}
                for name, text in texts.items()
                if name in flagged or name == seen[-1].call.name
            ]
        if verbose and not concealed:
            steps = [
                text
                for step in result.steps
                if step.observation and not step.observation.meta.agent
                for text in (step.thought, step.observation.content)
            ]
            return [{"name": "response", "result": text} for text in (*filter(None, steps), answer)]
        data: Json = {"response": answer}
        more: dict[str, list[str]] = {}
        for event in seen:
            if event.call.name in flagged and not event.is_error:
                more.setdefault(f"{event.call.name}.output", []).append(event.text)
        if more or (definition.type == "conversational" and not concealed):
            data["additional_info"] = more
        return [{"name": "response", "dataAsMap": data}]


def declare(
    definition: Definition,
    catalogue: Catalogue,
    name: str,
    store: Store | str | None,
    find: Find,
) -> Declared:
    types = {*MAKERS, "AgentTool", *MCP_TYPES, *catalogue.tools}
    if lacking := sorted({spec.type for spec in definition.tools} - types):
        raise ConfigurationError(
            f"unsupported tool type {', '.join(lacking)}. The types are: {', '.join(sorted(types))}"
        )
    memory = definition.memory
    if memory and definition.type != "flow" and memory.type.lower() != "conversation_index":
        raise ConfigurationError(f"unsupported memory type {memory.type!r}; use conversation_index")
    conduct = Conduct(definition)
    served = [spec for spec in definition.tools if spec.type in MCP_TYPES]
    bindings = [
        _bind(s, definition, catalogue, find) for s in definition.tools if s.type not in MCP_TYPES
    ]
    ignored = _ignored(definition, bindings)
    _check_outputs(definition)
    tools: list[Tool | Toolset] = [conduct.offer(binding) for binding in bindings]
    if connectors := conduct.settings.mcp_connectors:
        servers = [(catalogue.server(c.mcp_connector_id), c.tool_filters) for c in connectors]
        tools.append(
            ServerTools(servers, served, conduct.offer, offers_rest=not definition.is_flow)
        )
    elif served:
        raise ConfigurationError(f"tool {served[0].label!r} needs parameters.mcp_connectors")
    agent: Agent[Any, Any] = Agent(
        catalogue.model(definition.model_id) if definition.model_id else NoModel(),
        name=name,
        tools=tools,
        strategy=conduct,
        limits=Limits(**catalogue.config.limits.model_dump()),
        store=store,
    )
    warning = f"These settings have no effect here: {', '.join(ignored)}" if ignored else ""
    if warning:
        warnings.warn(f"Agent {definition.name!r}: {warning}", stacklevel=1)
    return Declared(agent, definition, warning, conduct)


def _bind(
    spec: ToolDefinition, definition: Definition, catalogue: Catalogue, find: Find
) -> Binding:
    if spec.type == "QueryPlanningTool" and not definition.is_flow:
        spec = spec.model_copy(update={"config": {"model_id": definition.model_id} | spec.settings})
    try:
        if spec.type == "AgentTool":
            return agent_tool(spec, find)
        if spec.type in MAKERS:
            return MAKERS[spec.type](spec, catalogue)
        return Binding(spec, catalogue.tools[spec.type])
    except ValueError as error:
        raise ConfigurationError(f"tool {spec.label!r}: {error}") from None


def _ignored(definition: Definition, bindings: list[Binding]) -> list[str]:
    """Those of OpenSearch's settings that nothing reads. Any other such setting is refused."""
    used = names_in([definition.settings, *[spec.settings for spec in definition.tools]])
    known = {*Settings.model_fields, *_NEEDLESS, *_IGNORED}
    if definition.is_flow:
        known -= {"system_prompt", "prompt"}
        used = used.union(["question"], *[binding.open_names for binding in bindings])
    if unknown := sorted(definition.settings.keys() - known - used):
        raise ConfigurationError(
            f"unsupported parameter {', '.join(unknown)}: it is no setting that is known here, "
            "and no placeholder uses it"
        )
    unread = {*_IGNORED, *ALL_LIMITS} - {*LIMITS[definition.type]} - used
    given = {name: value for name, value in definition.settings.items() if name in unread}
    applies = {name: as_text(value).lower() != "false" for name, value in given.items()} | {
        "context_management_name": definition.context_management_name,
        "llm": definition.is_flow and definition.llm,
        "model": definition.is_flow and definition.model,
        "memory": definition.type == "flow" and definition.memory,
        "attributes.strict": any(spec.attributes.get("strict") for spec in definition.tools),
    }
    tuning = definition.model.model_parameters.model_fields_set if definition.model else ()
    applies |= {f"model_parameters.{name}": name != "system_prompt" for name in tuning}
    return sorted(name for name, is_set in applies.items() if is_set)


def _check_outputs(definition: Definition) -> None:
    """Refuse an output that will never be there."""
    earlier: set[str] = set()

    def stand_in(placeholder: str) -> str:
        is_output = placeholder.startswith("parameters.") and placeholder.endswith(".output")
        if is_output and placeholder not in earlier:
            raise KeyError(placeholder)
        return ""

    for spec in definition.tools:
        try:
            fill(spec.settings, stand_in)
        except ValueError as error:
            raise ConfigurationError(
                f"tool {spec.label!r}: {error}: it is not the output of an earlier tool in a flow"
            ) from None
        if definition.is_flow:
            earlier.add(f"parameters.{spec.label}.output")
