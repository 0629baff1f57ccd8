from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel
from scenarios import after
from support import said

from fourfold import (
    Agent,
    ConfigurationError,
    FourfoldError,
    Limits,
    PartialOutput,
    ToolContext,
    Verifier,
    tool,
)
from fourfold.testing import ScriptedModel, ScriptedServer, call


@tool(approval=True)
async def ship() -> None: ...


async def test_instructions_follow_each_turn_and_an_unchanged_text_keeps_the_thinking():
    async with ScriptedServer(lambda _: "Hello.", thinking=True) as server:
        agent = Agent(server.anthropic(), instructions=lambda plan: f"The plan is {plan}.")
        for plan in ("FREE", "FREE", "GOLD"):
            await agent.run("Hi", conversation="c", deps=plan)
    assert "thinking" in str(server.requests[1]["messages"]) and "GOLD" in str(
        server.requests[2]["system"]
    )


async def test_a_run_has_its_own_model_without_the_agents_being_opened(monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    monkeypatch.delenv("ANTHROPIC_BASE_URL", raising=False)
    assert (
        await Agent("anthropic:claude-opus-5-6").run("Hi", model=ScriptedModel("Hello."))
    ).value == "Hello."


async def test_a_resumed_run_keeps_its_own_tools_and_limits_unless_it_is_given_others():
    made = []

    def count(n: int):
        made.append(n)

    turns = after(call("ship"), call("wipe"), *[call("count", n=n) for n in range(5)], "Done.")
    agent = Agent(ScriptedModel(turns), tools=[ship, count, tool(made.clear, name="wipe")])
    for run_id, raised, expected in [("a", None, [0]), ("b", Limits(tool_calls=5), [0, 0, 1, 2])]:
        waiting = await agent.run(
            "Go", run_id=run_id, tools=[ship, count], limits=Limits(tool_calls=3)
        )
        await agent.approve(run_id, waiting.approvals[0].id)
        assert ((await agent.resume(run_id, limits=raised)).reason, made) == (
            "tool_call_limit",
            expected,
        )


async def test_tools_that_the_agent_lacks_must_be_passed_again_unless_they_are_external():
    ask = tool(lambda: None, name="ask", external=True)
    agent = Agent(ScriptedModel(call("ship"), "Shipped.", call("ask"), "Asked."))
    await agent.approve("a", (await agent.run("Go", run_id="a", tools=[ship])).approvals[0].id)
    with pytest.raises(ConfigurationError, match="Pass ship again"):
        await agent.resume("a")
    assert (await agent.resume("a", tools=[ship])).output == "Shipped."
    await agent.answer("b", (await agent.run("Go", run_id="b", tools=[ask])).approvals[0].id, "Yes")
    assert (await agent.resume("b")).steps[0].observation.text == "Yes"


def test_run_sync_serves_many_threads(tmp_path):
    agent = Agent(
        ScriptedModel(lambda r: str(len(r.history))), store=f"sqlite:///{tmp_path}/runs.db"
    )
    with ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda _: agent.run_sync("Hi", conversation="c"), range(8))
    assert sorted(int(result.value) for result in results) == list(range(1, 16, 2))


async def test_run_sync_says_what_to_do_inside_an_event_loop():
    with pytest.raises(ConfigurationError, match="await"):
        Agent(ScriptedModel()).run_sync("Hi")


async def test_a_failed_check_goes_back_to_the_model(under):
    def check(answer, ctx: ToolContext):
        return answer == ctx.deps, "REASON-31"

    agent = under(
        model := ScriptedModel("wrong", "right"), actors=[Verifier(check=check, retries=1)]
    )
    assert (await agent.run("Go", deps="right", conversation="c")).value == "right"
    assert "REASON-31" in said(model.requests[1])
    assert [m.text for m in await agent.history("c") if m.role == "user"] == ["Go"]


async def test_when_the_retries_are_used_up_there_is_no_value():
    agent = Agent(
        ScriptedModel(lambda _: "wrong"), actors=[Verifier(check=lambda _: False, retries=2)]
    )
    result = await agent.run("Go")
    with pytest.raises(FourfoldError, match="did not pass"):
        _ = result.value
    assert result.usage.requests == 3


class Quote(BaseModel):
    notes: list[str]


@pytest.mark.parametrize("form", ["{}", "```json\n{}\n```", "Here it is: {}"])
async def test_a_typed_answer_is_shown_as_it_grows_in_ever_larger_steps(under, form):
    quote = Quote(notes=[f"note {n}" for n in range(3000)])
    async with under(ScriptedModel(form.format(quote.model_dump_json())), output_type=Quote).stream(
        "Go"
    ) as run:
        seen = [event.value async for event in run if isinstance(event, PartialOutput)]
    assert seen[-1] == quote.model_dump() and run.result.value == quote
    assert sum(len(value.get("notes", ())) for value in seen) < 40 * len(quote.notes)
