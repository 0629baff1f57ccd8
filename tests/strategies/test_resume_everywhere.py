"""Every strategy, resumed from every prefix of its journal, under shuffled timing."""

from collections import Counter

import pytest
from scenarios import SCENARIOS, World, crashed, essence, out_of_steps, stuck

from fourfold import ActionStarted, Event, Observation
from fourfold.messages import ActionEnded


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("build", SCENARIOS)
async def test_every_prefix_resumes_to_the_same_result_and_repeats_nothing(build, seed):
    whole = World(seed)
    original = build(whole)
    expected = await original.run("Go", run_id="r")
    assert expected.status == ("stopped" if build in (stuck, out_of_steps) else "completed")
    (record,) = await original.store.runs()
    entries = await original.store.read(record.key)
    for length in range(1, len(entries)):
        world, events = World(f"{seed}/{length}"), [Event.from_json(e) for e in entries[:length]]
        observed = {e.meta.path for e in events if isinstance(e, Observation | ActionEnded)}
        made = Counter()
        for event in events:
            if isinstance(event, ActionStarted) and event.call.name != "helper":
                # A write in flight may or may not have been applied.
                applied = event.call.name == "put" and world.rng.random() < 0.5
                if applied or event.meta.path in observed:
                    made[event.call.name, event.call.arguments["key"]] += 1
        world.written = [key for name, key in made if name == "put"]
        agent = build(world).replace(store=await crashed(record, entries[:length]))
        result = await agent.resume("r")
        if result.status == "waiting":
            await agent.settle("r", result.approvals[0].id, happened=False)
            result = await agent.resume("r")
        assert essence(result) == essence(expected), length
        assert made + world.calls == whole.calls, length
        paid = sum(event.meta.usage.requests for event in events if event.meta.usage)
        assert paid + world.requests == whole.requests, length
