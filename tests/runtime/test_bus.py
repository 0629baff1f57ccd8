import asyncio

import pytest
from support import observations

from fourfold import (
    Act,
    Actor,
    Agent,
    ConfigurationError,
    Context,
    Event,
    Executor,
    FourfoldError,
    Observation,
    Planner,
    Proceed,
    Refused,
    Request,
    TextDelta,
    Thought,
    tool,
)
from fourfold.messages import EventsDropped, Think
from fourfold.runtime import agent_parts
from fourfold.runtime.bus import mailbox
from fourfold.strategies import ReAct
from fourfold.testing import ScriptedModel, call


class Rate(Request[float]):
    currency: str


class Quoted(Event):
    rate: float


class Rates(Actor):
    async def answer(self, request: Rate, ctx: Context) -> float:
        return (await ctx.publish(Quoted(rate=ctx.deps[request.currency]))).rate


class Recorder(Actor):
    def __init__(self):
        self.events = []

    async def record(self, event: Event):
        self.events.append(event)


async def pay(amount: int) -> str:
    return f"paid {amount}"


async def quote(ctx):
    return str(await ctx.ask(Rate(currency="KRW")))


async def test_an_actor_answers_a_new_request_and_others_hear_of_it():
    recorder = Recorder()
    agent = Agent(ScriptedModel(), strategy=quote, actors=[Rates(), recorder])
    result = await agent.run("go", deps={"KRW": 1400.5})
    assert result.output == "1400.5"
    assert [event for event in recorder.events if event.seq] == list(result.events)
    assert [event.seq for event in result.events] == list(range(1, len(result.events) + 1))
    assert [event.rate for event in result.all(Quoted)] == [1400.5]


async def test_a_tool_can_ask_too():
    async def convert(ctx: Context, amount: float) -> float:
        return amount * await ctx.ask(Rate(currency="KRW"))

    agent = Agent(ScriptedModel(call("convert", amount=2), "ok"), tools=[convert], actors=[Rates()])
    assert observations(await agent.run("go", deps={"KRW": 3.0}))[0].value == 6


async def test_a_role_is_replaced_by_whoever_answers_its_request():
    class Rules(Actor):
        async def decide(self, request: Think) -> Thought:
            last = request.history.messages[-1]
            if last.role == "tool":
                return Thought(text=last.results[0].text)
            return Thought(calls=(call("pay", amount=3),))

    async with Agent(ScriptedModel(), tools=[pay], actors=[Rules()]).stream("go") as run:
        text = [event.text async for event in run if isinstance(event, TextDelta)]
    assert (run.result.output, text, run.result.usage.requests) == ("paid 3", ["paid 3"], 0)


async def test_a_role_can_have_its_own_model():
    agent = Agent(ScriptedModel(), actors=[Planner(model=ScriptedModel("mine"))])
    assert (await agent.run("go")).output == "mine"


async def test_replacing_the_executor_keeps_the_safeguards():
    class DryRun(Executor):
        async def pretend(self, request: Act) -> Observation:
            return Observation(call=request.call, text="pretended")

    tools = [pay, tool(pay, name="refund", approval=True)]
    model = ScriptedModel(call("pay", amount=1), call("refund", amount=1))
    result = await Agent(model, tools=tools, actors=[DryRun()]).run("go")
    assert ([seen.text for seen in observations(result)], result.status) == (
        ["pretended"],
        "waiting",
    )


async def test_interceptors_refuse_and_rewrite_in_the_order_given():
    class Cap(Actor):
        async def cap(self, request: Act, proceed: Proceed):
            return await proceed(
                request.with_arguments(amount=min(request.call.arguments["amount"], 99))
            )

    class NoNines(Actor):
        async def police(self, request: Act, proceed: Proceed):
            if request.call.arguments["amount"] == 99:
                raise Refused("no nines")
            return await proceed(request)

    model = ScriptedModel(call("pay", amount=5), call("pay", amount=500), "ok")
    result = await Agent(model, tools=[pay], actors=[Cap(), NoNines()]).run("go")
    assert [(seen.status, seen.text) for seen in observations(result)] == [
        ("ok", "paid 5"),
        ("refused", "Not run: no nines"),
    ]


async def test_refusing_any_other_request_fails_the_run():
    class Closed(Actor):
        async def police(self, request: Request, proceed: Proceed):
            raise Refused("closed today")

    result = await Agent(ScriptedModel(), actors=[Closed()]).run("go")
    assert (result.status, result.reason, result.detail) == ("failed", "refused", "closed today")


def test_wiring_is_checked_when_the_agent_is_built():
    class Needy(Recorder):
        asks = (Rate,)

    class Blocking(Actor):
        def hear(self, event: Event): ...

    class Mute(Actor):
        async def hear(self, event): ...

    for actors, message in [
        ([Needy()], "no actor answers Rate"),
        ([Rates(), Rates()], "both answer Rate"),
        ([Blocking()], "async def"),
        ([Mute()], "annotated"),
        ([Rates], "instances"),
    ]:
        with pytest.raises(ConfigurationError, match=message):
            Agent(ScriptedModel(), actors=actors)


async def test_a_bug_in_an_actor_raises_unwrapped_with_the_run_so_far():
    async def twice(ctx):
        return await ctx.gather([quote, quote])

    with pytest.raises(FourfoldError, match="KeyError") as caught:
        await Agent(ScriptedModel(), strategy=twice, actors=[Rates()]).run("go", deps={})
    assert isinstance(caught.value.__cause__, KeyError)
    assert caught.value.result.status == "failed"


async def test_a_reply_of_the_wrong_type_is_an_error():
    class Wrong(Actor):
        async def answer(self, request: Rate):
            return "high"

    with pytest.raises(ConfigurationError, match="answered Rate with str"):
        await Agent(ScriptedModel(), strategy=quote, actors=[Wrong()]).run("go")


async def test_a_broken_subscriber_fails_no_run_and_is_reported(caplog):
    class Broken(Actor):
        async def hear(self, event: Thought | Observation):
            raise RuntimeError("secret")

    assert (await Agent(ScriptedModel("ok"), actors=[Broken()]).run("go")).status == "completed"
    assert "subscriber.failed" in caplog.text and "secret" not in caplog.text


async def test_a_slow_subscriber_stalls_no_run_and_is_told_what_it_missed(monkeypatch):
    monkeypatch.setattr(mailbox, "CAPACITY", 5)
    gate, heard = asyncio.Event(), []

    class Slow(Actor):
        async def hear(self, event: TextDelta | EventsDropped):
            await gate.wait()
            heard.append(event)

    async with Agent(ScriptedModel("word " * 50), actors=[Slow()]) as agent:
        await agent.run("go")
        gate.set()
    (missed,) = [event.count for event in heard if isinstance(event, EventsDropped)]
    assert missed + len(heard) - 1 == 50


async def test_closing_gives_up_on_a_stuck_subscriber(monkeypatch, caplog):
    monkeypatch.setattr(agent_parts, "DRAIN_SECONDS", 0.01)

    class Stuck(Actor):
        async def hear(self, event: Event):
            await asyncio.Event().wait()

    before = asyncio.all_tasks()
    await Agent(ScriptedModel("ok"), actors=[Stuck()]).run("go")
    assert asyncio.all_tasks() == before
    assert "subscriber.dropped" in caplog.text


async def test_an_actor_that_a_strategy_brings_is_wired_like_any_other():
    class Treasury(Actor):
        def __init__(self, rate):
            self.rate, self.life = rate, []

        async def open(self):
            self.life.append("opened")

        async def answer(self, request: Rate) -> float:
            return self.rate

        async def police(self, request: Act, proceed: Proceed) -> Observation:
            raise Refused("over the ceiling")

        async def audit(self, event: Observation):
            self.life.append(event.status)

        async def close(self):
            self.life.append("closed")

    async def strategy(ctx):
        return f"{await ReAct()(ctx)} {await ctx.ask(Rate(currency='EUR'))}"

    def agent(**settings):
        model, pay = ScriptedModel(call("pay"), "No."), tool(lambda: 1, name="pay")
        return Agent(model, tools=[pay], strategy=strategy, **settings)

    strategy.asks, strategy.actors = (Rate,), [brought := Treasury(1.5)]
    assert (await agent().run("go")).output == "No. 1.5"
    assert brought.life == ["opened", "refused", "closed"]
    assert (await agent(actors=[Treasury(2.5)]).run("go")).output == "No. 2.5"
