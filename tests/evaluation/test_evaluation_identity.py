"""The fingerprint finds settings by attribute name, so a rename must fail here."""

import inspect
from functools import partial

import pytest

from fourfold import Agent, Limits
from fourfold.evaluation.identity import fingerprint
from fourfold.models import (
    AnthropicModel,
    FallbackModel,
    OpenAIChatModel,
    OpenAIResponsesModel,
    TextProtocol,
)
from fourfold.models.local.model import LocalModel
from fourfold.tools.mcp import MCPTools

A, B = "openai:a", "openai:b"
REMOTE = {
    "name": "other",
    "base_url": "http://127.0.0.1:1",
    "max_tokens": 77,
    "context_window": 7777,
    "extra": {"seed": 1},
}
SAME_ANSWERS = {"api_key", "client", "retries", "patience", "timeout", "headers", "prices"}
# For each class: its usual arguments, changes that matter, and arguments that need not.
CLASSES = {
    AnthropicModel: (
        {"name": "m"},
        REMOTE | {"effort": "low", "cache": False, "tool_search": True},
        SAME_ANSWERS,
    ),
    OpenAIChatModel: (
        {"name": "m", "max_tokens": 5, "limit_field": "max_tokens"},
        REMOTE
        | {"temperature": 0.5, "limit_field": "max_completion_tokens", "enforce_schema": True},
        SAME_ANSWERS,
    ),
    OpenAIResponsesModel: (
        {"name": "m"},
        REMOTE
        | {"effort": "low", "summary": "auto", "temperature": 0.5, "enforce_schema": False}
        | {"tool_search": True},
        SAME_ANSWERS,
    ),
    LocalModel: (
        {},
        {
            "source": "some/repo",
            "context_window": 999,
            "max_tokens": 77,
            "temperature": 0.5,
            "chat_template": "{{ messages }}",
        },
        {"threads"},
    ),
    TextProtocol: ({"model": A}, {"model": B}, set()),
    MCPTools: (
        {"command": "server", "name": "n"},
        {
            "command": "other",
            "env": {"A": "1"},
            "cwd": "/",
            "name": "other",
            "trusted": True,
            "approval": True,
            "auto_approve": ["a"],
            "include": ["a"],
            "exclude": ["a"],
            "timeout": 1,
        },
        {"args", "url", "headers", "start_timeout", "secrets"},
    ),
    Agent: (
        {"model": A},
        {
            "model": B,
            "name": "other",
            "instructions": "Be brief.",
            "rules": "",
            "tools": [MCPTools("server")],
            "strategy": "lats",
            "output_type": int,
            "limits": Limits(steps=3),
            "guard": None,
            "always_loaded": ["*"],
            "input_guardrails": [lambda text: None],
            "output_guardrails": [lambda text: None],
        },
        {"actors", "deps_type", "store", "telemetry"},
    ),
}


@pytest.mark.parametrize("kind", CLASSES)
def test_each_setting_changes_the_fingerprint(kind):
    usual, changes, others = CLASSES[kind]
    make = partial(kind, **usual)
    before = fingerprint(make())
    assert fingerprint(make()) == before
    assert [name for name in changes if fingerprint(make(**{name: changes[name]})) == before] == []
    assert set(inspect.signature(kind).parameters) == changes.keys() | others


def test_positional_settings_change_the_fingerprint():
    assert fingerprint(FallbackModel(A, A)) != fingerprint(FallbackModel(A, B))
    assert fingerprint(MCPTools("server", "a")) != fingerprint(MCPTools("server", "b"))
    assert len({fingerprint(MCPTools(url=f"http://127.0.0.1:1/{n}", name="n")) for n in "ab"}) == 2


@pytest.mark.parametrize(
    "source",
    [
        "K = {}\ndef it(): return [K * n for n in (1, 2)]",
        "@functools.cache\ndef it(): return {}",
        "@functools.cache\ndef helper(): return {}\ndef it(): return helper()",
        "LIMITS = fourfold.Limits(steps={})\ndef it(): return LIMITS.steps",
        "WORD = re.compile('{}')\ndef it(): return WORD",
        "it = types.SimpleNamespace(top={})",
        "it = datetime.timedelta({})",
        "class Deps: top = {}\nit = Deps()",
        "class Base:\n def top(self): return {}\nclass Deps(Base): pass\nit = Deps()",
    ],
)
def test_an_edit_to_the_users_code_changes_the_fingerprint(source):
    def of(value):
        module = {"__name__": "users"}
        exec("import datetime, fourfold, functools, re, types\n" + source.format(value), module)
        return fingerprint(module["it"])

    assert of(1) == of(1) != of(2)
