"""Results, exceptions, timeouts, concurrency and verified writes."""

import asyncio
import contextvars
import itertools
import json
import sqlite3
import threading
from contextlib import closing
from datetime import date
from decimal import Decimal

import httpx
import pytest
from scenarios import after
from tool_helpers import last_results, observe, play

from fourfold import Agent, Limits, Media, Observation, ToolError, tool
from fourfold.testing import ScriptedModel, ScriptedServer, call
from fourfold.tools import OutcomeUnknownError

PNG = Media.of(b"\x89PNG picture", "image/png")
PDF = Media.of(b"%PDF document", "application/pdf")


class UnprintableError(Exception):
    def __repr__(self):
        raise RuntimeError

    __str__ = __repr__


def row():
    with closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        return db.execute("select 1 as n").fetchone()


def ring():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: None, "null"),
        (lambda: "", ""),
        (lambda: "a\ud800", "a?"),
        (lambda: b"\xff", r"b'\xff'"),
        (lambda: float("nan"), "NaN"),
        (lambda: {date(2020, 1, 2): {Decimal("1.10")}}, '{"2020-01-02":["1.10"]}'),
        (lambda: (n for n in range(2)), "[0,1]"),
        (lambda: (1 // 0 for _ in "x"), "The call ran, but reading its result raised ZeroDiv"),
        (row, '{"n":1}'),
        (ring, "[[...]]"),
        (UnprintableError, "<unprintable UnprintableError>"),
    ],
)
@pytest.mark.parametrize("dialect", ["anthropic", "chat"])
async def test_no_result_turns_a_call_into_a_failure(make, text, dialect):
    async with ScriptedServer(call("f"), "done") as server:
        agent = Agent(getattr(server, dialect)(), tools=[tool(lambda: make(), name="f")])
        result = await agent.run("go")
    seen = result.steps[0].observation
    assert (result.output, seen.status, seen.text[: len(text) or None]) == ("done", "ok", text)


async def test_an_endless_iterator_is_cut():
    assert (await observe(lambda: itertools.count())).value[-1] == "[More items were not read.]"


def wrapping(error, cause):
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "status", "text"),
    [
        (ValueError("no such city"), "failed", "ValueError: no such city"),
        (ToolError("Try Seoul."), "failed", "Try Seoul."),
        (SystemExit(2), "failed", "SystemExit: 2"),
        (UnprintableError(), "failed", "UnprintableError"),
        (ExceptionGroup("tasks", [KeyError("a"), TypeError("b")]), "failed", "'a'; TypeError: b"),
        (ExceptionGroup("tasks", [KeyError("a"), OSError("b")]), "unknown", "'a'; OSError: b"),
        (FileNotFoundError("a.txt"), "failed", "a.txt"),
        (json.JSONDecodeError("not JSON", "<html>", 0), "unknown", "not JSON"),
        (httpx.ConnectTimeout(""), "failed", "ConnectTimeout"),
        (httpx.ReadTimeout(""), "unknown", "ReadTimeout"),
        (TimeoutError(), "unknown", "TimeoutError The outcome is unknown"),
        (ExceptionGroup("tasks", [TimeoutError()]), "unknown", "TimeoutError"),
        (wrapping(RuntimeError("api"), httpx.ReadTimeout("")), "unknown", "RuntimeError: api"),
        (OutcomeUnknownError("The line dropped."), "unknown", "The line dropped."),
        (asyncio.CancelledError(), "unknown", "CancelledError"),
    ],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.parametrize("is_async", [True, False])
async def test_exceptions_become_observations(error, status, text, is_async):
    def write():
        raise error

    async def write_later():
        raise error

    seen = await observe(write_later if is_async else write)
    assert seen.status == status
    assert text in seen.text


async def test_a_sync_tool_may_raise_stop_iteration():
    assert "StopIteration" in (await observe(lambda: next(iter(())))).text


@pytest.mark.parametrize("dialect", ["anthropic", "chat"])
@pytest.mark.parametrize("value", [PNG, ["A chart.", PNG], {"chart": PNG}])
async def test_media_in_the_task_and_in_results(dialect, value):
    async with ScriptedServer(call("draw"), "done") as server:
        agent = Agent(getattr(server, dialect)(), tools=[tool(lambda: value, name="draw")])
        result = await agent.run(["Compare these.", PNG, PDF])
    messages = [m for m in server.requests[1]["messages"] if m["role"] != "system"]
    task = {block["type"]: json.dumps(block) for block in messages[0]["content"]}
    image, document = ("image", "document") if dialect == "anthropic" else ("image_url", "file")
    assert PNG.data in task[image]
    assert PDF.data in task[document]
    blocks = messages[-1]["content"]
    blocks = blocks[0]["content"] if dialect == "anthropic" else blocks
    assert [b["type"] for b in blocks if PNG.data in json.dumps(b)] == [image]
    assert PNG.data not in result.steps[0].observation.text


async def test_a_sync_tool_leaves_the_loop_free_and_sees_context_variables():
    loop, beat = asyncio.get_running_loop(), threading.Event()
    tenant = contextvars.ContextVar("tenant")
    tenant.set("ours")

    def blocking():
        loop.call_soon_threadsafe(beat.set)
        return [beat.wait(5), tenant.get()]

    assert (await observe(blocking)).value == [True, "ours"]


async def test_a_timed_out_thread_is_unknown_and_holds_back_later_writes():
    release, made = threading.Event(), []

    @tool(effect="write", timeout=0.3)
    def send(n: int):
        made.append(n)
        release.wait(30)

    try:
        result, _ = await play([send], call("send", n=1), call("send", n=1), call("send", n=2))
    finally:
        release.set()
    assert [s.status for s in result.all(Observation)] == ["unknown", "refused", "refused"]
    assert made == [1]
    assert [(w.outcome, w.verification) for w in result.writes] == [("unknown", "unverified")]


@pytest.mark.parametrize(
    ("effect", "statuses"),
    [
        (None, ["unknown", "refused"]),
        ("write", ["unknown", "refused"]),
        ("idempotent", ["failed", "failed"]),
        ("read", ["failed", "failed"]),
    ],
)
@pytest.mark.parametrize("untidy", [False, True])
async def test_a_write_that_timed_out_is_never_retried(effect, statuses, untidy):
    made = []

    @tool(effect=effect, timeout=0.01)
    async def slow():
        made.append(1)
        try:
            await asyncio.Event().wait()
        finally:
            if untidy:
                raise OSError("closing failed")

    result, _ = await play([slow], call("slow"), call("slow"))
    assert [seen.status for seen in result.all(Observation)] == statuses
    assert "timed out (its limit is 0.01 s)" in result.steps[0].observation.text
    assert len(made) == 2 - statuses.count("refused")


@pytest.mark.parametrize(("effect", "ceiling"), [("read", 4), ("idempotent", 1), ("write", 1)])
async def test_calls_overlap_up_to_a_ceiling(effect, ceiling):
    flying, counts = set(), []

    @tool(effect=effect)
    async def work(n: int):
        flying.add(n)
        counts.append(len(flying))
        for _ in range(20):
            await asyncio.sleep(0)
        flying.remove(n)
        return n

    calls = [call("work", n=n) for n in range(50)]
    _, model = await play([work], calls, limits=Limits(concurrency=4, calls_per_turn=48))
    texts = [result.text for result in last_results(model.requests[1])]
    assert max(counts) == ceiling
    assert texts == [*map(str, range(48)), *["Not run: 48 calls a turn at most."] * 2]


async def test_a_claim_without_a_call_is_no_write():
    result, _ = await play([tool(lambda: None, name="put", effect="write")], "Observation: saved")
    assert (result.writes, result.all(Observation)) == ([], [])


async def test_writes_are_verified_failed_or_unverified():
    kept = {}

    def is_kept(key: str, value: int) -> bool:
        if key == "offline":
            raise ConnectionError("cannot read")
        return kept.get(key) == value

    def put(key: str, value: int = 1):
        if key != "lost":
            kept[key] = value
        return "ok"

    tools = [tool(put, verify=is_kept), tool(put, name="blind", effect="write")]
    calls = [call("put", key=key) for key in ("a", "lost", "offline")] + [call("blind", key="b")]
    result, model = await play(tools, calls)
    found = [write.verification for write in result.writes]
    assert found == ["verified", "failed", "unverified", "unverified"]
    told = last_results(model.requests[1])
    assert [each.is_error for each in told] == [False, True, False, False]
    assert "did run, but verification failed" in told[1].text
    assert "cannot read" in told[2].text


@pytest.mark.parametrize(("applied", "outcome"), [(True, "ok"), (False, "unknown")])
async def test_a_check_settles_a_timeout_only_by_finding_the_write(applied, outcome):
    async def is_there():
        return applied

    @tool(timeout=0.01, verify=is_there)
    async def slow():
        await asyncio.Event().wait()

    result, _ = await play([slow], call("slow"))
    assert [write.outcome for write in result.writes] == [outcome]


async def test_the_hung_sync_tools_of_some_runs_leave_a_thread_for_another():
    released, stuck = threading.Event(), []

    @tool(effect="read")
    def hang(n: int):
        stuck.append(n)
        released.wait()

    model = ScriptedModel(after([call("hang", n=n) for n in range(64)], "Done."))
    other = Agent(ScriptedModel(call("one"), "Done."), tools=[tool(lambda: 1, name="one")])
    async with Agent(model, tools=[hang], limits=Limits(concurrency=64)) as agent:
        runs = asyncio.gather(*[agent.run("go") for _ in range(5)])
        try:
            while len(stuck) < 256:  # noqa: ASYNC110 - all the threads that runs share
                await asyncio.sleep(0.01)
            assert (await other.run("go")).steps[0].observation.text == "1"
        finally:
            released.set()
            await runs
