"""What differs from one provider to the next. The codecs name no vendor."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

from fourfold.support.values import Json

Dialect = Literal["messages", "chat", "responses"]
_CHAT: tuple[Dialect, ...] = ("chat",)
_BOTH: tuple[Dialect, ...] = ("responses", "chat")


@dataclass(frozen=True)
class Quirks:
    """How a server wants its Chat Completions requests."""

    limit_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    takes_turns: bool = True
    """User and assistant must alternate, as the templates of many open models demand."""
    asks_for_usage: bool = True
    """False where a stream has its usage anyway, and `stream_options` is refused."""
    short_ids: bool = False
    """A call's id must be nine letters and digits."""
    on_calls: Json = field(default_factory=dict)
    """Fields that a message with calls must have, for one that another model wrote."""
    on_first_call: Json = field(default_factory=dict)
    """The same, for the first of its calls."""


@dataclass(frozen=True)
class Cloud:
    """A platform that serves Claude through a client of the anthropic SDK."""

    client: str
    region_argument: str
    key_argument: str
    region_variables: tuple[str, ...]
    module: str
    extra: str
    """The extra of fourfold that installs `module`."""
    credentials: str
    """What to set, in words."""
    odd_regions: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Provider:
    label: str
    """As OpenTelemetry's `gen_ai.provider.name`."""
    dialects: tuple[Dialect, ...]
    """The first is the one that its model strings use."""
    url: str
    _: KW_ONLY
    url_variable: str = ""
    key_variables: tuple[str, ...] = ()
    path: str = ""
    """Added to an address that is only a host."""
    hosts: tuple[str, ...] = ()
    """The vendor's own, with their subdomains."""
    has_tenants: bool = False
    """Anyone can get a subdomain of those, so it proves nothing about whose it is."""
    is_open: bool = False
    """Other people run such servers too, and those may need no key."""
    quirks: Quirks = Quirks()
    cloud: Cloud | None = None

    def owns(self, host: str) -> bool:
        return any(host == own or host.endswith(f".{own}") for own in self.hosts)


def _hosted(
    label: str,
    dialects: tuple[Dialect, ...],
    host: str,
    path: str,
    *prefixes: str,
    quirks: Quirks = Provider.quirks,
) -> Provider:
    """A vendor at one host, whose variables are PREFIX_BASE_URL and PREFIX_API_KEY."""
    return Provider(
        label,
        dialects,
        f"https://{host}{path}",
        url_variable=f"{prefixes[0]}_BASE_URL",
        key_variables=tuple(f"{prefix}_API_KEY" for prefix in prefixes),
        path=path,
        hosts=(host,),
        quirks=quirks,
    )


_ANY_ORDER = Quirks(takes_turns=False)
# OpenAI's reasoning models refuse max_tokens, and Ollama reads nothing else.
_OPENAIS = Quirks(limit_field="max_completion_tokens", takes_turns=False)
_UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}

PROVIDERS: Mapping[str, Provider] = {
    "anthropic": Provider(
        "anthropic",
        ("messages",),
        "https://api.anthropic.com",
        url_variable="ANTHROPIC_BASE_URL",
        key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        hosts=("api.anthropic.com",),
        quirks=_ANY_ORDER,
    ),
    "openai": Provider(
        "openai",
        _BOTH,
        "https://api.openai.com/v1",
        url_variable="OPENAI_BASE_URL",
        key_variables=("OPENAI_API_KEY",),
        hosts=("api.openai.com",),
        quirks=_OPENAIS,
    ),
    "azure": Provider(
        "azure.ai.openai",
        _BOTH,
        "",
        url_variable="AZURE_OPENAI_ENDPOINT",
        key_variables=("AZURE_OPENAI_API_KEY",),
        path="/openai/v1",
        hosts=(
            *("openai.azure.com", "ai.azure.com", "cognitiveservices.azure.com", "azure-api.net"),
            *("api.cognitive.microsoft.com", "azure.us", "azure.cn"),
        ),
        has_tenants=True,
        quirks=_OPENAIS,
    ),
    "bedrock": Provider(
        "aws.bedrock",
        ("messages",),
        "https://bedrock-runtime.{region}.amazonaws.com",
        url_variable="ANTHROPIC_BEDROCK_BASE_URL",
        key_variables=("AWS_BEARER_TOKEN_BEDROCK",),
        cloud=Cloud(
            client="AsyncAnthropicBedrock",
            region_argument="aws_region",
            key_argument="api_key",
            region_variables=("AWS_REGION", "AWS_DEFAULT_REGION"),
            module="botocore",
            extra="bedrock",
            credentials="AWS_BEARER_TOKEN_BEDROCK or AWS credentials",
        ),
    ),
    "vertex": Provider(
        "gcp.vertex_ai",
        ("messages",),
        "https://{region}-aiplatform.googleapis.com/v1",
        url_variable="ANTHROPIC_VERTEX_BASE_URL",
        cloud=Cloud(
            client="AsyncAnthropicVertex",
            region_argument="region",
            key_argument="access_token",
            region_variables=("CLOUD_ML_REGION",),
            module="google.auth",
            extra="vertex",
            credentials="ANTHROPIC_VERTEX_PROJECT_ID and Google credentials",
            odd_regions={
                "global": "https://aiplatform.googleapis.com/v1",
                "us": "https://aiplatform.us.rep.googleapis.com/v1",
                "eu": "https://aiplatform.eu.rep.googleapis.com/v1",
            },
        ),
    ),
    "google": _hosted(
        "gcp.gemini",
        _CHAT,
        "generativelanguage.googleapis.com",
        "/v1beta/openai",
        "GEMINI",
        "GOOGLE",
        quirks=Quirks(takes_turns=False, on_first_call=_UNSIGNED),
    ),
    "groq": _hosted("groq", _CHAT, "api.groq.com", "/openai/v1", "GROQ", quirks=_ANY_ORDER),
    "mistral": _hosted(
        "mistral_ai",
        _CHAT,
        "api.mistral.ai",
        "/v1",
        "MISTRAL",
        quirks=Quirks(asks_for_usage=False, short_ids=True),
    ),
    "deepseek": _hosted(
        "deepseek",
        ("chat", "responses"),
        "api.deepseek.com",
        "",
        "DEEPSEEK",
        quirks=Quirks(on_calls={"reasoning_content": ""}),
    ),
    "openrouter": _hosted(
        "openrouter", ("chat", "responses"), "openrouter.ai", "/api/v1", "OPENROUTER"
    ),
    "together": _hosted("together", _CHAT, "api.together.xyz", "/v1", "TOGETHER"),
    "xai": _hosted("x_ai", _BOTH, "api.x.ai", "/v1", "XAI", quirks=_ANY_ORDER),
    "ollama": Provider(
        "ollama",
        _CHAT,
        "http://localhost:11434/v1",
        url_variable="OLLAMA_BASE_URL",
        key_variables=("OLLAMA_API_KEY",),
        path="/v1",
        hosts=("ollama.com",),
        is_open=True,
    ),
}
ANTHROPIC, OPENAI = PROVIDERS["anthropic"], PROVIDERS["openai"]
COMPATIBLE = Provider("openai", _CHAT, "", is_open=True)
"""An unknown server that is addressed as OpenAI: a gateway, vLLM or llama.cpp."""
