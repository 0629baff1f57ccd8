import asyncio

import pytest
from scenarios import SCENARIOS, World, after, react
from support import observations

from fourfold import (
    ActionStarted,
    Agent,
    ConflictError,
    Context,
    ModelError,
    ReplayError,
    RunEnded,
    StoreError,
    UnknownRunError,
    tool,
)
from fourfold.stores import MemoryStore
from fourfold.strategies import Call, Flow
from fourfold.testing import ScriptedModel, call
from fourfold.tools import Toolset


class Till:
    """Its charge hangs after it has been applied, until the gate is opened."""

    def __init__(self, store, **options):
        self.store, self.options, self.keys = store, options, []
        self.applied, self.gate = asyncio.Event(), asyncio.Event()

    def agent(self):
        async def charge(ctx: Context, order: str):
            self.keys.append(ctx.idempotency_key)
            self.applied.set()
            await self.gate.wait()

        llm = ScriptedModel(after(call("charge", order="A1"), "done"))
        return Agent(llm, tools=[tool(charge, **self.options)], store=self.store)

    async def cut_short(self):
        async with self.agent() as agent:
            await agent.start("go", run_id="r")
            await self.applied.wait()
            await agent.drain(0)
        self.gate.set()


@pytest.mark.parametrize(("happened", "charges"), [(True, 1), (False, 2)])
@pytest.mark.parametrize("options", [{}, {"verify": lambda: False}, {"verify": lambda: 1 / 0}])
async def test_a_write_in_flight_waits_for_a_person(store, options, happened, charges):
    till = Till(store, **options)
    await till.cut_short()
    waiting = await till.agent().run("go", run_id="r")
    assert (waiting.status, waiting.reason, len(till.keys)) == ("waiting", "unknown_outcome", 1)
    with pytest.raises(ConflictError, match="settle"):
        await till.agent().approve("r", waiting.approvals[0].id)
    await till.agent().settle("r", waiting.approvals[0].id, happened=happened)
    assert (await till.agent().resume("r")).status == "completed"
    assert till.keys == till.keys[:1] * charges


@pytest.mark.parametrize(
    ("options", "charges"), [({"verify": lambda: True}, 1), ({"effect": "idempotent"}, 2)]
)
async def test_verify_or_an_idempotency_key_needs_no_person(store, options, charges):
    till = Till(store, **options)
    await till.cut_short()
    assert (await till.agent().resume("r")).status == "completed"
    assert till.keys == till.keys[:1] * charges


async def test_the_key_stays_for_a_retry_and_changes_after_a_success():
    keys = []

    def charge(ctx: Context):
        keys.append(ctx.idempotency_key)
        assert len(keys) > 1

    await Agent(ScriptedModel(*[call("charge")] * 3, "done"), tools=[charge]).run("go")
    assert keys[0] == keys[1] != keys[2]


async def test_starting_an_id_again_joins_the_run_or_returns_it(store):
    till = Till(store)
    first = asyncio.create_task(till.agent().run("go", run_id="r"))
    await till.applied.wait()
    async with till.agent().stream("go", run_id="r") as joined:
        numbers = []
        async for event in joined:
            numbers.append(event.seq)
            if isinstance(event, ActionStarted):
                till.gate.set()
    results = [await first, joined.result, await till.agent().run("go", run_id="r")]
    assert [result.output for result in results] == ["done"] * 3 and len(till.keys) == 1
    assert numbers == list(range(1, len(numbers) + 1)) and isinstance(event, RunEnded)
    with pytest.raises(ConflictError, match="different task"):
        await till.agent().run("other", run_id="r")
    with pytest.raises(UnknownRunError):
        await till.agent().resume("nothing")


async def test_many_starts_at_once_make_one_run(store):
    till = Till(store)
    till.gate.set()
    async with till.agent() as one, till.agent() as two:
        results = await asyncio.gather(*[a.run("go", run_id="r") for a in [one, two] * 5])
    assert ({result.output for result in results}, len(till.keys)) == ({"done"}, 1)


async def test_a_run_that_raised_goes_on_where_it_was(store):
    world = World(0)
    llm = ScriptedModel(call("put", key="x"), ModelError("down"), "done")
    agent = Agent(llm, tools=world.tools(), store=store)
    with pytest.raises(ModelError):
        await agent.run("go", run_id="r")
    assert ((await agent.resume("r")).output, world.written) == ("done", ["x"])


async def test_a_detached_run_outlives_its_client_who_reattaches(store):
    till = Till(store)
    async with till.agent() as agent:
        run_id, seen = await agent.start("go"), []
        async for event in agent.events(run_id):
            seen.append(event.seq)
            if event.seq == 3:
                break
        await till.applied.wait()
        assert await agent.result(run_id) is None
        async for event in till.agent().events(run_id, after=3):
            seen.append(event.seq)
            till.gate.set()
        result = await agent.result(run_id)
    assert result.status == "completed"
    assert [seq for seq in seen if seq] == [event.seq for event in result.events]


async def test_another_process_can_cancel_and_a_retry_does_not_revive_the_run(store):
    till = Till(store)
    running = asyncio.create_task(till.agent().run("go", run_id="r"))
    await till.applied.wait()
    if isinstance(store, MemoryStore):  # It has no heartbeat, and hears with its next entry.
        asyncio.get_running_loop().call_later(0.05, till.gate.set)
    assert (await till.agent().cancel("r")).status == (await running).status == "cancelled"
    assert (await till.agent().run("go", run_id="r")).status == "cancelled"


async def leave_after_the_charge(till, **options):
    async with till.agent().stream("go", run_id="r", **options):
        await till.applied.wait()
    till.gate.set()


async def test_a_cancel_after_the_caller_left_holds_against_a_retry(store):
    till = Till(store, effect="idempotent")
    await leave_after_the_charge(till)
    agent = till.agent()
    results = [
        *await asyncio.gather(agent.cancel("r"), till.agent().cancel("r")),
        await agent.run("go", run_id="r"),
        await agent.resume("r"),
    ]
    assert {(result.status, result.reason) for result in results} == {("cancelled", "cancelled")}
    assert (len({len(result.events) for result in results}), len(till.keys)) == (1, 1)
    assert (await agent.resume("r", revive=True)).output == "done"


async def test_a_cancel_after_the_caller_left_leaves_the_conversation_as_it_is(store):
    till = Till(store)
    await leave_after_the_charge(till, conversation="c")
    agent = till.agent()
    await agent.run("And then?", conversation="c")
    before = await agent.history("c")
    assert (await agent.cancel("r")).reason == "cancelled"
    assert await agent.history("c") == before


class Failing(MemoryStore):
    immediate = False
    appends_left = -1

    async def append(self, *arguments):
        await asyncio.sleep(0)
        if self.appends_left == 0:
            raise OSError("No space left on device")
        self.appends_left -= 1
        return await super().append(*arguments)


@pytest.mark.parametrize("appends", range(20))
async def test_a_store_failure_stops_the_run_before_any_unrecorded_write(appends):
    world, store = World(appends), Failing()
    store.appends_left = appends
    agent = react(world).replace(store=store)
    with pytest.raises(StoreError, match="No space"):
        await agent.run("go", run_id="r")
    intents = [e.call async for e in agent.events("r") if isinstance(e, ActionStarted)]
    assert set(world.written) <= {c.arguments["key"] for c in intents if c.name == "put"}
    store.appends_left = -1
    assert ((await agent.resume("r")).output, world.written) == ("done", ["x", "y"])


@pytest.mark.parametrize("build", SCENARIOS)
async def test_replay_needs_no_model_and_no_tools_and_writes_nothing(build):
    original, world = build(World(0)), World(1)
    recorded = await original.run("Go", run_id="r")
    await build(world).replace(store=original.store).replay("r")
    assert (world.requests, world.calls) == (0, {})
    assert (await original.result("r")).events == recorded.events


async def test_replay_names_the_first_difference(store):
    def get(key):
        return Call("get", {"key": key}, name=key)

    agent = Agent(
        ScriptedModel(), tools=World(0).tools(), strategy=Flow(get("a"), get("b")), store=store
    )
    second = observations(await agent.run("go", run_id="r"))[1].seq
    for steps, message in [
        ("ac", rf'step c differs at event {second}: .*"c".* journal has .*"b"'),
        ("a", f"at event {second}: the code now ends without"),
        ("abc", "the journal has nothing"),
    ]:
        with pytest.raises(ReplayError, match=message):
            await agent.replace(strategy=Flow(*map(get, steps))).replay("r")


async def test_replay_notices_new_instructions_and_opens_no_toolset():
    class Remote(Toolset):
        offline = False

        async def tools(self):
            assert not self.offline
            return World(0).tools()

    store = MemoryStore()
    await Agent(ScriptedModel(call("get", key="a"), "ok"), tools=[Remote()], store=store).run(
        "go", run_id="r"
    )
    Remote.offline = True
    agent = Agent("anthropic:claude-opus-5-6", tools=[Remote()], store=store)
    await agent.replay("r")
    with pytest.raises(ReplayError, match="event 4: the model would now be shown other"):
        await agent.replace(instructions="Be brief.").replay("r")


@pytest.mark.parametrize("ticks", [1, 3, 6, 10])
async def test_a_caller_that_leaves_at_once_leaves_no_run_running(store, ticks):
    async with Till(store).agent() as agent:
        async with agent.stream("go"):
            for _ in range(ticks):
                await asyncio.sleep(0)
        assert not await agent.store.runs(states=["running"])
