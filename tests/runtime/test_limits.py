import asyncio
from itertools import count

import pytest
from support import observations

from fourfold import (
    Actor,
    Agent,
    ConfigurationError,
    Context,
    Limits,
    ModelError,
    Request,
    Verifier,
    tool,
)
from fourfold.models import FallbackModel, ModelRequest, TextProtocol
from fourfold.strategies import LATS
from fourfold.testing import Raw, ScriptedModel, ScriptedServer, call


@tool(effect="read")
async def ping(n: int) -> int:
    return n


def pinging(closing="So far: some pings.", **options):
    numbers = count()
    return ScriptedModel(
        lambda r: call("ping", n=next(numbers)) if r.use_tools else closing, **options
    )


async def test_the_tool_cap_allows_one_closing_call():
    model = pinging()
    result = await Agent(model, tools=[ping], limits=Limits(tool_calls=2)).run("go")
    assert (result.status, result.reason) == ("stopped", "tool_call_limit")
    assert result.output == "So far: some pings."
    assert len(observations(result)) == 2
    assert [request.use_tools for request in model.requests] == [True, True, True, False]


async def test_refused_calls_use_up_the_budget_too():
    model = ScriptedModel(lambda r: call("nothing") if r.use_tools else "no luck")
    result = await Agent(model, tools=[ping], limits=Limits(tool_calls=4)).run("go")
    assert result.reason == "tool_call_limit"
    assert observations(result)[-1].status == "refused"


@pytest.mark.parametrize("closing", ["Two pings.", "", ModelError("down")])
async def test_the_step_limit_gives_the_work_so_far(closing):
    result = await Agent(pinging(closing), tools=[ping], limits=Limits(steps=2)).run("go")
    assert (result.status, result.reason) == ("stopped", "step_limit")
    assert "ping" in result.output
    assert len(observations(result)) == 2
    assert 2 <= result.usage.requests <= 3


async def test_an_answer_on_the_last_step_completes():
    model = ScriptedModel(call("ping", n=1), "done")
    result = await Agent(model, tools=[ping], limits=Limits(steps=2)).run("go")
    assert (result.status, result.usage.requests) == ("completed", 2)


async def test_steps_are_finite_by_default():
    assert (await Agent(pinging(), tools=[ping]).run("go")).reason == "step_limit"


@pytest.mark.parametrize(
    ("limits", "reason", "requests"),
    [(Limits(tokens=1), "token_limit", 1), (Limits(cost=0.25), "cost_limit", 3)],
)
async def test_a_spent_budget_buys_no_closing_call(limits, reason, requests):
    result = await Agent(pinging(price=0.1), tools=[ping], limits=limits).run("go")
    assert (result.status, result.reason, result.usage.requests) == ("stopped", reason, requests)
    assert 'ping({"n":0}) -> 0' in result.output


async def test_what_a_request_spent_before_it_raised_still_counts_after_a_resume():
    class Poll(Request[str]):
        pass

    class Pollster(Actor):
        async def answer(self, request: Poll, ctx: Context) -> str:
            replies = [await ctx.complete(ModelRequest(ctx.history)) for _ in range(2)]
            return replies[-1].message.text

    model = ScriptedModel("a", ModelError("down"), "a", "b")
    agent = Agent(model, actors=[Pollster()], strategy=lambda ctx: ctx.ask(Poll()))
    with pytest.raises(ModelError):
        await agent.run("go", run_id="r")
    assert (await agent.resume("r")).usage.requests == 3


async def test_a_cost_limit_that_cannot_be_kept_is_an_error():
    with pytest.raises(ConfigurationError, match="price is unknown") as caught:
        await Agent(pinging(), tools=[ping], limits=Limits(cost=1)).run("go")
    assert caught.value.result.usage.cost is None


async def test_the_time_limit_interrupts_a_write_and_says_so():
    @tool(effect="write")
    async def slow():
        await asyncio.Event().wait()

    agent = Agent(ScriptedModel(call("slow")), tools=[slow], limits=Limits(seconds=0.3))
    result = await agent.run("go")
    assert (result.status, result.reason) == ("stopped", "time_limit")
    assert "outcome unknown" in result.output
    assert [write.outcome for write in result.writes] == ["unknown"]


@pytest.mark.parametrize("bad", [{"steps": 0}, {"cost": -1}, {"seconds": float("nan")}])
def test_limits_must_be_positive(bad):
    with pytest.raises(ConfigurationError, match=next(iter(bad))):
        Limits(**bad)


@pytest.mark.parametrize("name", ["concurrency", "calls_per_turn", "depth"])
@pytest.mark.parametrize("bad", [None, 1.5, "2"])
def test_a_limit_that_cannot_be_lifted_is_a_whole_number(name, bad):
    with pytest.raises(ConfigurationError, match=name):
        Limits(**{name: bad})


async def test_a_token_limit_holds_when_the_server_reports_no_usage():
    def reply(request):
        function = {"name": "ping", "arguments": f'{{"n": {len(request["messages"])}}}'}
        calls = [{"id": f"c{len(request['messages'])}", "type": "function", "function": function}]
        message = {"role": "assistant", "content": "word " * 800, "tool_calls": calls}
        return Raw(body={"choices": [{"message": message, "finish_reason": "tool_calls"}]})

    async with ScriptedServer(reply) as server:
        result = await Agent(server.chat(), tools=[ping], limits=Limits(tokens=5000)).run("go")
    assert result.reason == "token_limit" and len(server.requests) <= 5


@pytest.mark.parametrize("wrap", [FallbackModel, TextProtocol])
async def test_requests_to_a_wrapped_model_overlap_under_a_cost_limit_with_room(wrap):
    both = asyncio.Barrier(2)

    async def together(request):
        await both.wait()
        return "Done."

    model = wrap(ScriptedModel(together, price=0.01))
    agent = Agent(model, strategy=LATS(children=2, model_weight=0), limits=Limits(cost=1))
    agent = agent.replace(actors=[Verifier(check=lambda answer: True)])
    async with asyncio.timeout(60):
        assert (await agent.run("go")).status == "completed"


def test_a_fallback_model_reckons_with_its_dearest():
    model = FallbackModel(ScriptedModel(price=0.01), ScriptedModel(price=0.02))
    assert model.cost_of(1, 1) == 0.02
    assert FallbackModel(model, ScriptedModel(price=None)).cost_of(1, 1) is None
