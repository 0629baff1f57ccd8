"""The result, the report and `fourfold show` say what the cache saved."""

import asyncio

import pytest
from typer.testing import CliRunner

from fourfold import Agent
from fourfold.cli import app
from fourfold.models import Prices
from fourfold.telemetry.report import html_report
from fourfold.testing import Raw, ScriptedServer


@pytest.mark.parametrize(
    ("read", "written", "saved", "words"),
    [(90_000, 0, 0.162, "saved $0.1620"), (0, 90_000, -0.045, "has so far cost $0.0450")],
)
async def test_the_bill_is_visible(read, written, saved, words, tmp_path):
    counts = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    reply = {"content": [{"type": "text", "text": "Hi."}], "stop_reason": "end_turn"}
    reply["usage"] = {"input_tokens": 10_000, "output_tokens": 5, **counts}
    store = f"sqlite:///{tmp_path}/runs.db"
    async with ScriptedServer(Raw(200, reply)) as server:
        model = server.anthropic(prices=Prices(2, 10, cache_read=0.2, cache_write=2.5))
        result = await Agent(model, store=store).run("Hello.")
    assert (result.usage.uncached_tokens, result.usage.cache_savings) == (
        100_000 - read,
        pytest.approx(saved),
    )
    line = f"{read:,} tokens cached, {100_000 - read:,} uncached; the cache {words}"
    assert line in html_report(result.events)
    shown = await asyncio.to_thread(
        CliRunner().invoke, app, ["show", result.run_id, "--store", store]
    )
    assert line in shown.output
