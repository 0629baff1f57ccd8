"""The `mcpServers` file, as Claude Desktop, Cursor and VS Code save it."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BeforeValidator, ConfigDict, Field, ValidationError

from fourfold.errors import ConfigurationError, require
from fourfold.support.values import Frozen, Json, explain
from fourfold.tools.mcp.toolset import MCPTools

MAX_FILE_BYTES = 4 << 20
_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//[^\r\n]*|/\*[\s\S]*?(?:\*/|\Z)")
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[\]}}])")
_VARIABLE = re.compile(r"\$\{([^{}]*)\}")
_MANGLED_PATH = re.compile(r"[A-Za-z]:[\b\f\n\r\t]|[A-Za-z]:\\.*[\b\f\n\r\t]")
_HTTP = ("http", "streamablehttp")
_LABELS = {"description", "dev", "gallery", "icon", "name", "version", "comment", "_comment", "//"}
"""Keys that mean nothing here. Any other unknown key may be a misspelt restriction."""
_LISTS = ("autoApprove", "alwaysAllow")
_SHARED_RESTRICTION = re.compile(
    r"approval|autoApprove|alwaysAllow|(in|ex)clude(d|Tools)?|allowed|disabledTools|"
    r"(allow|exclude|disabled|denied|enabled)\w*Servers"
)
"""Beside the servers, such a key restricts them all, in a way that depends on the client."""

_Text = Annotated[
    str, BeforeValidator(lambda v: json.dumps(v) if isinstance(v, int | float) else v)
]


_Unasked = Annotated[
    list[str] | None, BeforeValidator(lambda v: ["*"] * v if isinstance(v, bool) else v)
]


def _named(*names: str, default: Any) -> Any:
    return Field(default, validation_alias=AliasChoices(*names))


class _Entry(Frozen):
    model_config = ConfigDict(extra="forbid")

    type: str = _named("type", "transport", "transportType", default="")
    command: str = ""
    args: list[_Text] = Field(default_factory=list)
    env: dict[str, _Text] = Field(default_factory=dict)
    env_file: str = _named("envFile", default="")
    cwd: str = ""
    url: str = _named("url", "serverUrl", "httpUrl", default="")
    headers: dict[str, _Text] = Field(default_factory=dict)
    trusted: bool = False
    approval: bool | list[str] = False
    auto_approve: _Unasked = _named("autoApprove", default=None)
    always_allow: _Unasked = _named("alwaysAllow", default=None)
    trust: _Unasked = None
    include: list[str] | None = _named("include", "includeTools", default=None)
    exclude: list[str] = _named("exclude", "excludeTools", "disabledTools", default=[])
    timeout: float = 300
    start_timeout: float = _named("startTimeout", "start_timeout", default=60)

    @property
    def unasked(self) -> list[str] | None:
        """Clients that have such a list ask their user before they call any other tool."""
        lists = [n for n in (self.auto_approve, self.always_allow, self.trust) if n is not None]
        return [name for names in lists for name in names] if lists else None


class _Switch(Frozen):
    disabled: bool = False
    enabled: bool = True


def mcp_servers(path: str | os.PathLike[str]) -> list[MCPTools]:
    """The servers that a configuration file lists and does not disable. None is started yet."""
    file = Path(path).expanduser().absolute()
    folder = file.parent.parent if file.parent.name in (".vscode", ".cursor") else file.parent
    try:
        entries = _entries(_read(file)).items()
        servers = [mcp_server(name, entry, folder=folder) for name, entry in entries]
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise ConfigurationError(f"{path} is not valid JSON: {error.msg} ({where})") from None
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigurationError(f"{path}: {getattr(error, 'strerror', error)}") from None
    return [server for server in servers if server]


def mcp_server(
    name: str, entry: Mapping[str, Any], *, folder: str | os.PathLike[str] = "."
) -> MCPTools | None:
    """The server that one parsed entry describes, or None if it is disabled.

    `folder` is `${workspaceFolder}`, where a relative `cwd` or `envFile` starts.
    """
    try:
        if not isinstance(entry, Mapping):
            raise ValueError("its entry must be an object with a command or a url")
        given = {k: v for k, v in entry.items() if v is not None and k not in _LABELS}
        switch = _Switch(**{key: given.pop(key) for key in _Switch.model_fields if key in given})
        if switch.disabled or not switch.enabled:
            return None
        return _server(name, _Entry.model_validate(given), Path(folder).absolute())
    except (OSError, ValueError) as error:
        why = explain(error) if isinstance(error, ValidationError) else str(error)
        why = why.replace("Extra inputs are not permitted", "unknown or repeated setting")
        raise ConfigurationError(f"MCP server {name!r}: {why}") from None


def _read(file: Path) -> Any:
    with file.open("rb") as stream:
        content = stream.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise ValueError(f"the file may be {MAX_FILE_BYTES >> 20} MiB at most")
    text = content.decode(json.detect_encoding(content))
    # Not a JSON5 parser, which would read "C:\Users" as "C:Users". Blanks keep errors' positions.
    for extra in (_COMMENT, _TRAILING_COMMA):
        text = extra.sub(lambda found: found[1] or re.sub(r"\S", " ", found[0]), text)
    return json.loads(text, object_pairs_hook=_without_repeats, parse_float=str)


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    found: Json = {}
    for key, value in pairs:
        if key in found and found[key] != value and key != "//":
            raise ValueError(f"{key!r} is given twice")
        found[key] = value
    return found


def _entries(document: Any) -> Json:
    top = document if isinstance(document, dict) else {}
    settings = top["mcp"] if isinstance(top.get("mcp"), dict) else {}
    places = (top.get("mcpServers"), top.get("servers"), settings.get("servers"))
    sections = [section for section in places if section is not None]
    if not sections or not all(isinstance(section, dict) for section in sections):
        raise ValueError('expected {"mcpServers": {"NAME": {...}}}, or "servers" as in VS Code')
    for key, value in (*top.items(), *settings.items()):
        denies = key == "permissions" and isinstance(value, dict)
        denies = denies and "mcp__" in str([value.get("deny"), value.get("ask")])
        if denies or (_SHARED_RESTRICTION.fullmatch(key) and (value or key in _LISTS)):
            raise ValueError(
                f"{key!r} would have no effect beside the servers. Put it in each server's entry, "
                "as autoApprove, includeTools, excludeTools or disabled."
            )
    return _without_repeats([pair for section in sections for pair in section.items()])


def _server(name: str, entry: _Entry, folder: Path) -> MCPTools:
    kind = re.sub(r"[-_]", "", entry.type.lower())
    if kind not in ("", "stdio", *_HTTP):
        raise ValueError(f"the {entry.type!r} transport is not supported; stdio and http are")
    if kind and (kind in _HTTP) != bool(entry.url):
        raise ValueError(f"type {entry.type!r} needs a {'url' if kind in _HTTP else 'command'}")
    if entry.timeout > 3600:  # Some clients count in milliseconds.
        raise ValueError(f"timeout is in seconds, 3600 at most, not {entry.timeout:g}")
    expand = _Variables(folder)
    command, args = expand.path(entry.command.strip()), [expand.path(arg) for arg in entry.args]
    if " " in entry.command.strip() and not args and not shutil.which(command):
        # Cursor takes a whole command line. It is split before any variable is filled in.
        words = shlex.split(entry.command.replace("\\", "\\\\"))
        command, *args = map(expand.path, words)
    env = _env_file(folder / expand.path(entry.env_file)) if entry.env_file else {}
    return MCPTools(
        command,
        *args,
        name=name,
        env=env | {key: expand(value) for key, value in entry.env.items()},
        cwd=folder / expand.path(entry.cwd) if entry.cwd else None,
        url=expand(entry.url).strip(),
        headers={key: expand(value).strip() for key, value in entry.headers.items()},
        secrets=expand.values,
        auto_approve=entry.unasked,
        **entry.model_dump(
            include={"trusted", "approval", "include", "exclude", "timeout", "start_timeout"}
        ),
    )


def _env_file(path: Path) -> dict[str, str]:
    with path.open(encoding="utf-8-sig") as stream:
        values = require("dotenv", extra="mcp").dotenv_values(stream=stream, interpolate=False)
    return {key: value for key, value in values.items() if value is not None}


class _Variables:
    """Fills in `${...}`, and remembers what came from the environment, which may be secret."""

    def __init__(self, folder: Path) -> None:
        self.values: list[str] = []
        self._known = {
            "workspaceFolder": str(folder),
            "workspaceFolderBasename": folder.name,
            "userHome": os.path.expanduser("~"),
            "pathSeparator": os.sep,
            "/": os.sep,
        }

    def __call__(self, text: str) -> str:
        if _MANGLED_PATH.match(text):
            raise ValueError("a Windows path needs its backslashes doubled in JSON")
        return _VARIABLE.sub(self._value, text)

    def path(self, text: str) -> str:
        return self(os.path.expanduser(text))

    def _value(self, found: re.Match[str]) -> str:
        name, has_default, default = found[1].removeprefix("env:").partition(":-")
        if name in self._known:
            return self._known[name]
        if not name.isidentifier():
            raise ValueError(f"cannot fill in {found[0]!r}; use an environment variable: ${{NAME}}")
        value = os.environ.get(name)
        if has_default and not value:
            return default
        if value is None:
            raise ValueError(f"the environment variable {name} is not set")
        if name not in ("HOME", "PWD", "USER"):
            self.values.append(value)
        return value
