"""What a planner is asked, and the schema that its plan is held to."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

from fourfold.history import SEARCH
from fourfold.models.strict_schema import strict_schema
from fourfold.support.values import Json, shorten
from fourfold.tools import Tool
from fourfold.tools.toolbox import Toolbox

_PLAN = """\
Plan the work that remains for the task above. Call no tool now, and reply with JSON alone:
{"steps": [{"step_id": "a", "action": "...", "params": {}, "dependencies": []}]}
- Where a step is one tool call with arguments that you know, `action` is the tool's name and \
`params` are its arguments. Prefer such steps.
- Otherwise `action` is an instruction to a worker who has the same tools, and sees the task and \
the results of the step's dependencies.
- "${steps.a.output}" in a parameter stands for the result of step a, and \
"${steps.a.output.name}" for one of its fields.
- Steps run at the same time unless one depends on another.
- Plan no step for writing the answer. """
_OR_ANSWER = 'If no step is needed, give {"steps": [], "answer": "<the final answer>"}.'
_OR_NOTHING = 'If no step is needed, give {"steps": []}.'
_TEXT: Json = {"type": "string"}
_MOST_LISTED = 60


class PlanPrompt(NamedTuple):
    text: str
    schema: Json
    returns: dict[str, str]


def plan_prompt(tools: Toolbox, *, may_answer: bool) -> PlanPrompt:
    return _for(tuple(tools.shown.items()), may_answer)


@lru_cache(maxsize=64)
def _for(tools: tuple[tuple[str, Tool], ...], may_answer: bool) -> PlanPrompt:
    usable = [(name, tool) for name, tool in tools if name not in ("read_result", SEARCH)]
    lines = [_PLAN + (_OR_ANSWER if may_answer else _OR_NOTHING)]
    instruction = _step(_TEXT, {"type": "object", "properties": {}})
    calls = [_step({"type": "string", "const": name}, _params(tool)) for name, tool in usable]
    schema = _plan({"anyOf": [*calls, instruction]}, may_answer)
    if not strict_schema(schema):  # Too large for a provider to enforce.
        as_text = {"type": "string", "description": "The arguments: a JSON object, as text."}
        schema = _plan(_step(_TEXT, as_text), may_answer)
    returns = {}
    if len(usable) <= _MOST_LISTED:
        returns = {name: shorten(tool.result_outline, 1000) for name, tool in usable}
        lines.append("The tools, and what they return:" if usable else "There are no tools.")
        lines += [f"- {name} -> {outline}" for name, outline in returns.items()]
    else:
        lines.append(f"The tools are: {shorten(', '.join(name for name, _ in usable), 8000)}.")
    return PlanPrompt("\n".join(lines), schema, returns)


def _plan(step: Json, may_answer: bool) -> Json:
    fields = {"steps": {"type": "array", "items": step}} | ({"answer": _TEXT} if may_answer else {})
    return {"type": "object", "properties": fields, "required": ["steps"]}


def _step(action: Json, params: Json) -> Json:
    needs = {"type": "array", "items": _TEXT}
    fields = {"step_id": _TEXT, "action": action, "params": params, "dependencies": needs}
    return {"type": "object", "properties": fields, "required": list(fields)}


def _params(tool: Tool) -> Json:
    schema = tool.shown_parameters
    if schema.get("additionalProperties") not in (False, None) or not schema["properties"]:
        is_open = schema.get("additionalProperties") is not False
        return {"type": "object"} if is_open else {"type": "object", "properties": {}}
    fields = {name: _or_reference(field) for name, field in schema["properties"].items()}
    return {"type": "object", "properties": fields, "required": schema.get("required", [])}


def _or_reference(field: Any) -> Json:
    """Any argument may be a reference to a step, and a list or an object may be JSON text."""
    kind = field.get("type") if isinstance(field, dict) else None
    return {"anyOf": [{"type": kind}, _TEXT]} if kind in ("integer", "number", "boolean") else _TEXT
