"""A definition's form. What it names is checked later, against the configuration."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from fourfold.service.declared.parameters import fill_setting, stray_placeholder
from fourfold.service.reading import Amount, Count, Name, Section, read_file
from fourfold.support.values import Json
from fourfold.templates import LITERAL, PLACEHOLDER

_SECRET = re.compile(
    r"(.*[_.-])?(credentials?|password|authorization|(api|access|secret)[_-]?key|"
    r"(session|access|auth|bearer)[_-]?token|secret)",
    re.IGNORECASE,
)
_SET_BY_THE_SERVER = ("is_hidden", "created_time", "last_updated_time")

AgentType = Annotated[
    Literal["flow", "conversational_flow", "conversational", "plan_execute_and_reflect"],
    BeforeValidator(lambda given: given.lower() if isinstance(given, str) else given),
]


class ToolDefinition(Section):
    type: Name
    name: Name | None = None
    description: str = ""
    parameters: Json = Field(default_factory=dict)
    config: Json = Field(default_factory=dict)
    attributes: Json = Field(default_factory=dict)
    include_output_in_agent_response: bool = False

    @property
    def label(self) -> str:
        return self.name or self.type

    @property
    def settings(self) -> Json:
        return {k: v for k, v in (self.parameters | self.config).items() if v is not None}


class Llm(Section):
    model_id: Name
    parameters: Json = Field(default_factory=dict)


class ModelParameters(Section):
    system_prompt: str | None = None
    temperature: Amount | None = None
    top_p: Amount | None = None
    max_tokens: Count | None = None


class InlineModel(Section):
    """It only names one of the configuration's models, so it leads to no other address or key."""

    model_id: Name
    model_provider: str = ""
    model_parameters: ModelParameters = ModelParameters()

    @model_validator(mode="before")
    @classmethod
    def _has_no_credential(cls, block: Any) -> Any:
        if not isinstance(block, dict):
            return block
        if block.get("credential"):
            raise ValueError(
                "credential: leave it out, and put the model_id under `models` in the configuration"
            )
        return {key: value for key, value in block.items() if key != "credential"}


class Memory(Section):
    type: str = "conversation_index"
    window_size: Count | None = None


class Definition(Section):
    name: Name
    type: AgentType
    description: str = ""
    llm: Llm | None = None
    model: InlineModel | None = None
    tools: list[ToolDefinition] = Field(default_factory=list, max_length=200)
    parameters: Json = Field(default_factory=dict)
    memory: Memory | None = None
    app_type: str = ""
    context_management_name: str = ""

    @property
    def is_flow(self) -> bool:
        return self.type in ("flow", "conversational_flow")

    @property
    def model_id(self) -> str | None:
        return block.model_id if (block := self.llm or self.model) else None

    @property
    def settings(self) -> Json:
        given = self.parameters | (self.llm.parameters if self.llm else {})
        if self.model and (system := self.model.model_parameters.system_prompt):
            given["system_prompt"] = system
        return {name: value for name, value in given.items() if value is not None}

    def public(self) -> Json:
        """As it was given. One that holds credentials is never parsed."""
        return self.model_dump(mode="json", exclude_unset=True)

    @model_validator(mode="before")
    @classmethod
    def _as_registered(cls, body: Any) -> Any:
        if not isinstance(body, dict):
            return body
        return {key: value for key, value in body.items() if key not in _SET_BY_THE_SERVER}

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.is_flow and not self.tools:
            raise ValueError(f"a {self.type} agent needs at least one tool")
        if not (self.is_flow or self.model_id):
            raise ValueError(f"a {self.type} agent needs llm.model_id or model.model_id")
        if self.llm and self.model:
            raise ValueError("give either llm or model, not both")
        if stray := stray_placeholder([self.settings, *[tool.settings for tool in self.tools]]):
            raise ValueError(
                f"{stray!r} would never be filled. A placeholder is ${{parameters.NAME}} or "
                "${parameters.NAME:-default}, in a value, with no other inside it."
            )
        labels = [tool.label for tool in self.tools]
        if repeated := next((label for label in labels if labels.count(label) > 1), None):
            raise ValueError(f"two tools are named {repeated!r}; give each a name of its own")
        _refuse_credentials(self.public())
        return self


def _refuse_credentials(value: Any, key: str = "") -> None:
    if _SECRET.fullmatch(key) and not isinstance(value, bool | None):
        found = isinstance(value, str) and PLACEHOLDER.fullmatch(value.removeprefix("Bearer "))
        if not found or found[3]:
            raise ValueError(f"{key}: credentials belong in the configuration, not inline")
    if isinstance(value, str):
        with suppress(ValueError):  # JSON text has keys too.
            value = fill_setting(value, lambda _: LITERAL)
    if isinstance(value, dict):
        for name, part in value.items():
            _refuse_credentials(part, name)
    elif isinstance(value, list):
        for part in value:
            _refuse_credentials(part)


def load_definition(path: str | os.PathLike[str]) -> Definition:
    return read_file(path, Definition.parse)
