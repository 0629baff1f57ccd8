"""The operator's configuration: all that a definition may name, and who may use the service."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PrivateAttr, model_validator

from fourfold.errors import ConfigurationError
from fourfold.service.reading import Amount, Count, Name, Section, read_file
from fourfold.support.values import Json

Role = Literal["user", "approver", "admin", "superadmin"]
Text = Annotated[str, Field(min_length=1)]
Positive = Annotated[Count, Field(ge=1)]


def _or_just(key: str) -> BeforeValidator:
    return BeforeValidator(lambda given: {key: given} if isinstance(given, str) else given)


def _variable(name: str) -> str:
    if not (value := os.environ.get(name, "").strip()):
        raise ConfigurationError(f"the environment variable {name} is not set")
    return value


class UserEntry(Section):
    name: Name
    role: Role = "user"
    token: str = Field("", repr=False)
    token_env: str = ""

    @model_validator(mode="after")
    def _has_one_token(self) -> Self:
        if bool(self.token.strip()) == bool(self.token_env):
            raise ValueError("give either token or token_env")
        if self.token.startswith("${"):
            raise ValueError("a token is taken as it is written; token_env names a variable")
        return self


class EmbedderEntry(Section):
    model: Text
    base_url: str | None = None
    api_key_env: str | None = None

    def options(self) -> Json:
        """The keywords of the provider's class."""
        given = self.model_dump(exclude={"model", "api_key_env"}, exclude_none=True)
        return given | ({"api_key": _variable(self.api_key_env)} if self.api_key_env else {})


class ModelEntry(EmbedderEntry):
    max_tokens: Positive | None = None
    context_window: Positive | None = None
    timeout: Amount | None = None
    retries: Count | None = None
    patience: Amount | None = None
    extra: Json | None = None


class ClusterEntry(Section):
    url: Text = Field(repr=False)
    indices: list[Text]
    """No default, so that nobody opens a whole cluster by leaving a line out."""
    username: str = ""
    password_env: str = ""
    ca_file: str = ""
    timeout: Amount = 30

    @model_validator(mode="after")
    def _has_whole_login(self) -> Self:
        if bool(self.username) != bool(self.password_env):
            raise ValueError("username and password_env go together")
        return self

    def auth(self) -> tuple[str, str] | None:
        return (self.username, _variable(self.password_env)) if self.username else None


class FilesEntry(Section):
    root: Text
    write: bool = False
    allow_secrets: list[Text] = Field(default_factory=list)


class ToolsEntry(Section):
    fetch: bool = False
    searxng: str = ""
    python: bool = False
    files: Annotated[FilesEntry, _or_just("root")] | None = None
    imports: list[Text] = Field(default_factory=list)
    """The operator's own, each as `module:name`."""


class LimitsEntry(Section):
    """Of one run of a declared agent, whatever its definition asks for."""

    steps: Positive = 500
    tokens: Positive | None = None
    cost: Annotated[Amount, Field(gt=0)] | None = None
    seconds: Annotated[Amount, Field(gt=0)] | None = None


class Config(Section):
    store: str | None = Field(default=None, repr=False)
    agents: list[Text] = Field(default_factory=list)
    users: list[UserEntry] = Field(default_factory=list)
    superadmin_subjects: list[Text] = Field(default_factory=list)
    temporal: Text | None = None
    task_queue: Text = "fourfold"
    max_runs: Positive = 1000
    max_body_bytes: Positive = 1 << 20
    drain_seconds: Amount = 30
    models: dict[str, Annotated[ModelEntry, _or_just("model")]] = Field(default_factory=dict)
    embedders: dict[str, Annotated[EmbedderEntry, _or_just("model")]] = Field(default_factory=dict)
    clusters: dict[str, ClusterEntry] = Field(default_factory=dict)
    indexes: dict[str, Text] = Field(default_factory=dict)
    mcp_servers: dict[str, dict[str, Any]] = Field(default_factory=dict, repr=False)
    tools: ToolsEntry = Field(default_factory=ToolsEntry)
    limits: LimitsEntry = Field(default_factory=LimitsEntry)
    _folder: Path = PrivateAttr(default_factory=Path)

    def path(self, written: str = ".") -> Path:
        """A relative path starts at the configuration's folder."""
        return self._folder / os.path.expanduser(written)

    def tokens(self) -> dict[str, tuple[str, Role]]:
        found: dict[str, tuple[str, Role]] = {}
        for user in self.users:
            token = user.token.strip() or _variable(user.token_env)
            if token in found:
                raise ConfigurationError(f"{found[token][0]} and {user.name} have the same token")
            found[token] = (user.name, user.role)
        return found


def load_config(path: str | os.PathLike[str]) -> Config:
    config = read_file(path, Config.parse)
    config._folder = Path(path).expanduser().absolute().parent
    if config.store and config.store.startswith("sqlite:///"):
        file = config.path(config.store.removeprefix("sqlite:///"))
        return config.model_copy(update={"store": f"sqlite:///{file}"})
    return config
