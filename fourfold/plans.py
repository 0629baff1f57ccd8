"""Plans as data: reading one from a model's text, and checking it. No I/O."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from typing import Any

from pydantic import ValidationError

from fourfold.messages import PlanStep
from fourfold.support.values import (
    MAX_NESTING,
    encodable,
    explain,
    json_in,
    nesting,
    shorten,
    unfenced,
)
from fourfold.templates import PLACEHOLDER, as_text, placeholders
from fourfold.tools import Tool
from fourfold.tools.toolbox import Toolbox

MAX_STEPS = 10_000
_ID = r"[\w-]{1,64}"
_OUTPUT = re.compile(rf"steps\.({_ID})\.output((?:[.\[].*)?)")
_REFERENCE = re.compile(
    rf"(?:[$<{{]{{1,2}}\s*(?:steps?[._:\[]\\?[\"']?)?|(?<![\w./-])steps?[.\[]\\?[\"']?)(?P<id>{_ID})"
    r"(?:\\?[\"']?\])?\.(?:output|result)"
    rf"|(?:\$\{{|\{{\{{)\s*(?:steps?\.)?(?P<lone>{_ID})(?:\.[\w.]{{1,200}})?\s*\}}"
)
_EARLIER_RESULTS = 20
_SPELLINGS = {"id": "step_id", "depends_on": "dependencies", "arguments": "params"}


def read_plan(text: str, finished: Sequence[str] = ()) -> tuple[PlanStep, ...]:
    """The last plan in a text: a bare array or {"steps": [...]}. Raises `ValueError`."""
    found = list(json_in(text))
    is_alone = unfenced(text) == "[]"
    found = [value for value in found if value != [] or is_alone]
    arrays = [value.get("steps") if isinstance(value, dict) else value for value in found]
    plans = [
        array
        for array in arrays
        if isinstance(array, list) and all(isinstance(item, str | dict) for item in array)
    ]
    if not plans:
        raise ValueError('it holds no valid JSON of the form {"steps": [...]}')
    # Prose around a plan may mention ["a"], which must not win over it.
    items = max(
        reversed(plans), key=lambda plan: (any(isinstance(i, dict) for i in plan), bool(plan))
    )
    if len(items) > MAX_STEPS or nesting(items) > MAX_NESTING:
        raise ValueError(f"a plan has {MAX_STEPS} steps and {MAX_NESTING} levels at most")
    steps: list[PlanStep] = []
    earlier, taken = list(finished), set(finished)
    number = 0
    for position, item in enumerate(items, len(finished) + 1):
        if isinstance(item, str):
            number = max(number, position)
            while str(number) in taken:
                number += 1
            item = {"step_id": number, "action": item, "dependencies": earlier[-_EARLIER_RESULTS:]}
        steps.append(_step(item, len(steps) + 1))
        earlier.append(steps[-1].step_id)
        taken.add(steps[-1].step_id)
    return tuple(steps)


def read_answer(text: str) -> str:
    """The answer that came with a plan of no steps, if one did."""
    plans = [value for value in json_in(text) if isinstance(value, dict) and "steps" in value]
    answer = plans[-1].get("answer") if plans else None
    return "" if answer is None else encodable(as_text(answer)).strip()


def _step(item: dict[str, Any], position: int) -> PlanStep:
    fields = {_SPELLINGS.get(k, k): value for k, value in item.items() if value is not None}
    if isinstance(text := fields.get("params"), str):  # A provider may enforce no open object.
        fields["params"] = next(json_in(text), text) if text.strip() else {}
    if type(fields.get("step_id")) is int:
        fields["step_id"] = str(fields["step_id"])
    if isinstance(needs := fields.get("dependencies"), list):
        fields["dependencies"] = [str(need) if type(need) is int else need for need in needs]
    # A misspelt key would silently drop an argument or an ordering.
    unknown = fields.keys() - PlanStep.model_fields.keys()
    if strange := sorted(key for key in unknown if isinstance(fields[key], dict | list)):
        known = ", ".join(PlanStep.model_fields)
        raise ValueError(f"step {position} has {encodable(strange[0])!r}; the keys are {known}")
    try:
        step = PlanStep.model_validate(fields)
        step.model_dump_json()
    except ValidationError as error:
        raise ValueError(f"step {position}: {explain(error)}") from None
    return step


def output_reference(name: str) -> tuple[str, list[str]] | None:
    """For a placeholder such as steps.a.output.items[0], the step's id and the path into it."""
    found = _OUTPUT.fullmatch(name)
    return (found[1], re.findall(r"[^.\[\]]+", found[2])) if found else None


def output_at(value: Any, path: Sequence[str]) -> Any:
    """Text that holds one JSON value, as a worker's reply may, has that value's fields."""
    if path and isinstance(value, str) and len(found := list(islice(json_in(value), 2))) == 1:
        value = found[0]
    for part in path:
        try:
            value = value[int(part)] if isinstance(value, list) else value[part]
        except (LookupError, TypeError, ValueError):
            raise ValueError(f"the output has no {'.'.join(path)!r}") from None
    return value


def checked(
    steps: Sequence[PlanStep], finished: Mapping[str, PlanStep], tools: Toolbox
) -> list[PlanStep]:
    """The steps that remain, with their implied dependencies. Raises `ValueError`."""
    remaining: dict[str, PlanStep] = {}
    for step in steps:
        name = step.step_id
        if not re.fullmatch(_ID, name):
            raise ValueError(f"the id {shorten(name, 80)!r} may hold only letters, digits, _ and -")
        step = _completed(step, tools)
        if (done := finished.get(name)) and (done.action, done.params) == (
            step.action,
            step.params,
        ):
            continue
        if done or name in remaining:
            raise ValueError(f"the id {name!r} is a duplicate; give each new step its own")
        remaining[name] = step
    ids = remaining.keys() | finished.keys()
    for step in remaining.values():
        if unknown := [n for n in step.dependencies if n not in remaining and n not in finished]:
            raise ValueError(f"step {step.step_id!r} depends on the unknown step {unknown[0]!r}")
        _check_spelling(step, ids)
        if tool := tools.get(step.action):
            _check_arguments(step, tool)
    try:
        order(list(remaining.values()), finished)
    except CycleError as error:
        raise ValueError(f"the steps form a cycle: {' -> '.join(error.args[1])}") from None
    return list(remaining.values())


def _completed(step: PlanStep, tools: Toolbox) -> PlanStep:
    if not step.action.strip():
        raise ValueError(f"step {step.step_id!r} has no action")
    needs = list(step.dependencies)
    for name in placeholders([step.action, step.params]):
        if reference := output_reference(name):
            needs.append(reference[0])
        elif name.startswith("steps."):
            raise ValueError(f"${{{name}}} should have the form ${{steps.<id>.output}}")
    changes = {"action": tools.real_name(step.action), "dependencies": tuple(dict.fromkeys(needs))}
    return step.model_copy(update=changes)


def _check_spelling(step: PlanStep, ids: Collection[str]) -> None:
    """A reference in another spelling would reach the tool as text."""
    text = PLACEHOLDER.sub(
        lambda found: "" if found[1] or output_reference(found[2]) else found[0],
        as_text([step.action, step.params]),
    )
    for found in _REFERENCE.finditer(text):
        name = found["id"] or found["lone"]
        if name in ids and (found["id"] or not name.isdecimal()):
            raise ValueError(
                f"step {step.step_id!r} has {found[0]!r}; a result is written "
                f"${{steps.{name}.output}}"
            )


def _check_arguments(step: PlanStep, tool: Tool) -> None:
    schema = tool.shown_parameters
    is_closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
    try:
        if not any(map(output_reference, placeholders(step.params))):
            tool.validate(step.params)
        elif missing := [name for name in schema.get("required", ()) if name not in step.params]:
            raise ValueError(f"{missing[0]} is required")
        elif is_closed and (extra := sorted(step.params.keys() - schema["properties"])):
            raise ValueError(f"{extra[0]} is not a parameter")
    except ValueError as error:
        raise ValueError(
            f"step {step.step_id!r} has bad arguments for {tool.name}: {error}"
        ) from None


def order(steps: Sequence[PlanStep], finished: Collection[str]) -> TopologicalSorter[str]:
    """Says which steps are ready as others are done, in the order written."""
    sorter: TopologicalSorter[str] = TopologicalSorter({step.step_id: () for step in steps})
    for step in steps:
        sorter.add(step.step_id, *[need for need in step.dependencies if need not in finished])
    sorter.prepare()
    return sorter
