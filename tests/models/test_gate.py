"""Rate limits and outages. Every time here is a simulated one, so none depends on the machine."""

import asyncio
import functools
import gc
import random
import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from model_helpers import ask
from simulated import (
    Provider,
    answer,
    answers,
    at_once,
    failing,
    now,
    per_second,
    refusal,
    simulate,
    until,
)

from fourfold import Agent, Limits, ModelError
from fourfold.models import FallbackModel, TextProtocol
from fourfold.models.gate import Gate
from fourfold.testing import Raw, ScriptedModel, ScriptedServer


def simulated(test):
    @functools.wraps(test)
    def run(**arguments):
        with pytest.MonkeyPatch.context() as monkeypatch:
            simulate(test(**arguments), monkeypatch)

    return run


def spare():
    return ScriptedModel(lambda _: "Spare.")


@pytest.mark.parametrize("retry_after", [1, None])
@pytest.mark.parametrize(("limit", "ideal"), [(per_second, 60), (at_once, 12)])
@simulated
async def test_a_limit_is_found_and_kept_to(limit, ideal, retry_after):
    provider = Provider(limit(10, retry_after))
    assert set(await answers(provider.model(), 600)) == {"Done."}
    assert now() < 1.35 * ideal + 2
    at_first = 590  # They were sent before any refusal came back.
    assert provider.refused - at_first < (60 if retry_after else 200)


@simulated
async def test_refusals_that_come_in_late_do_not_make_the_limit_look_low():
    limit, dice = per_second(50, 1), random.Random(0)

    async def lagging(provider, body):
        await asyncio.sleep(dice.choice([1, 6]) if now() < 1 else 0)
        return limit(provider, body)

    assert set(await answers(Provider(lagging).model(), 500)) == {"Done."}
    assert now() < 21


@simulated
async def test_requests_are_served_in_the_order_in_which_they_came():
    provider = Provider(per_second(5, 1))
    await answers(provider.model(), 200, every=0.02)
    order = [int(re.search(rb"<(\d+)>", body)[1]) for body in provider.taken]
    assert sorted(order) == list(range(200))
    assert max(abs(place - number) for place, number in enumerate(order)) <= 10


@simulated
async def test_runs_of_several_steps_queue_for_longer_than_the_patience_after_an_outage():
    provider = Provider(until(20, failing(503), then=per_second(5, 1)))
    model = provider.model()

    async def run():
        return [await answer(model) for _ in range(3)]

    assert await asyncio.gather(*(run() for _ in range(400))) == [["Done."] * 3] * 400
    assert provider.refused < 400 + 80


@pytest.mark.parametrize("retry_after", [1, None])
@simulated
async def test_a_provider_that_is_full_of_our_own_long_requests_is_not_down(retry_after):
    assert set(await answers(Provider(at_once(4, retry_after), 100).model(), 16)) == {"Done."}


@pytest.mark.parametrize("rule", [failing(503), failing(429, 1), per_second(5)])
@simulated
async def test_full_speed_returns_soon_after_the_trouble(rule):
    provider = Provider(until(10, rule), seconds=5)
    assert set(await answers(provider.model(), 500)) == {"Done."}
    assert max(provider.requests) < 20


@simulated
async def test_a_wait_binds_every_model_for_that_address_key_and_name_and_no_other():
    provider = Provider(until(1, failing(429, 30)))

    async def built_later(*name, **options):
        await asyncio.sleep(5)
        assert await answer(provider.model(*name, **options)) == "Done."
        return now() > 30

    _, *waited = await asyncio.gather(
        answer(provider.model()),
        built_later(),
        built_later(headers={"x-request-id": "7"}),
        built_later("other"),
        built_later(api_key="other"),
        built_later(headers={"X-Api-Key": "other"}),
    )
    assert waited == [True, True, False, False, False] and provider.refused == 1


@simulated
async def test_one_probe_at_a_time_goes_to_a_provider_that_is_down_for_a_minute():
    provider = Provider(failing(503))
    errors = await answers(provider.model(), 100)
    assert {(error.status, error.retryable) for error in errors} == {(503, True)}
    assert 60 < now() < 70 and len(provider.requests) < 150


@pytest.mark.parametrize("rule", [failing(503), failing(429, 0), failing(429, 3)])
@simulated
async def test_patience_is_a_setting(rule):
    provider = Provider(rule)
    assert isinstance(await answer(provider.model(patience=10)), ModelError)
    assert 8 < now() < 18 and len(provider.requests) < 10


@simulated
async def test_a_wait_beyond_the_patience_fails_everyone_at_once_and_is_checked_again_later():
    provider = Provider(until(1, failing(429, 3600)))
    model = provider.model()
    errors = [await answer(model) for _ in range(3)]
    assert now() < 1 and len(provider.requests) == 1
    assert all(error.retry_after > 3590 and "HTTP 429" in str(error) for error in errors)
    assert await answer(model, after=61) == "Done."


@simulated
async def test_a_wait_as_long_as_the_patience_is_obeyed():
    provider = Provider(until(60, failing(429, 60)))
    assert set(await answers(provider.model(), 20, every=1)) == {"Done."}


@pytest.mark.parametrize("retry_after", [None, 1])
@simulated
async def test_a_request_that_always_fails_gives_up_alone(retry_after):
    provider = Provider(lambda _, body: b"poison" in body and refusal(500, retry_after))
    model = provider.model()
    poisoned = asyncio.create_task(answer(model, "poison"))
    while not poisoned.done():
        began = now()
        assert await answer(model, after=5) == "Done." and now() - began < 5.22
    assert poisoned.result().status == 500 and now() < 80


@pytest.mark.parametrize(("status", "retry_after"), [(500, None), (429, None), (429, 1)])
@simulated
async def test_random_failures_do_not_bring_everything_to_a_crawl(status, retry_after):
    dice = random.Random(0)
    provider = Provider(lambda *_: dice.random() < 0.1 and refusal(status, retry_after))
    assert set(await answers(provider.model(), 1000, every=0.01)) == {"Done."}
    assert now() < 50


@pytest.mark.parametrize("rule", [failing(503), failing(429, 1)])
@pytest.mark.parametrize("retries", [0, 2])
@simulated
async def test_a_number_of_retries_is_each_requests_own(rule, retries):
    provider = Provider(rule)
    await answers(provider.model(retries=retries), 20, every=0.1)
    assert len(provider.requests) == 20 * (retries + 1) and now() < 15


def unreachable(*_):
    raise httpx.ConnectError("refused")


@pytest.mark.parametrize("rule", [unreachable, lambda *_: httpx.Response(200, text="<html>")])
@simulated
async def test_an_address_that_never_answered_gets_a_few_seconds_unless_patience_is_given(rule):
    provider = Provider(until(30, rule))
    assert isinstance(await answer(provider.model()), ModelError) and now() < 8
    assert await answer(provider.model(patience=60)) == "Done."
    provider.rule = until(90, rule)
    assert await answer(provider.model()) == "Done."


@simulated
async def test_a_time_limit_and_a_cancel_cut_the_wait_and_hold_nobody_up():
    provider = Provider(until(1, failing(429, 20)))
    model = provider.model()
    timed = await Agent(model, limits=Limits(seconds=2)).run("Go")
    assert timed.reason == "time_limit" and now() < 3
    first, second = (asyncio.create_task(answer(model, after=n)) for n in range(2))
    await asyncio.sleep(5)
    first.cancel()
    assert await second == "Done." and 20 < now() < 21 and len(provider.requests) == 2


@pytest.mark.parametrize("rule", [failing(429, 50), per_second(1, 1), failing(503)])
@simulated
async def test_a_later_server_at_the_same_address_starts_afresh(rule):
    provider = Provider(rule)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(answers(provider.model(), 50), 8)
    provider.rule = lambda *_: None
    await asyncio.sleep(1.1)
    assert set(await answers(provider.model(), 50)) == {"Done."} and now() < 11


@simulated
async def test_gates_that_nobody_uses_do_not_pile_up():
    provider = Provider()
    for key in range(300):
        await answer(provider.model(api_key=str(key)))
    gc.collect()
    assert sum(type(found) is Gate for found in gc.get_objects()) < 150


async def silent(*_):
    await asyncio.sleep(5)
    raise httpx.ReadTimeout("silence")


@pytest.mark.parametrize("rule", [failing(503), failing(429, 1), failing(429, 20), silent])
@pytest.mark.parametrize("is_shared", [True, False])
@simulated
async def test_a_fallback_takes_over_soon_spares_later_requests_and_hands_back(rule, is_shared):
    provider = Provider(until(60, rule))
    shared, waits, said = FallbackModel(provider.model(), spare()), [], []
    while now() < 100:
        model = shared if is_shared else FallbackModel(provider.model(), spare())
        began = now()
        said.append(await answer(model))
        waits.append(now() - began)
        await asyncio.sleep(0.5)
    assert said[0] == "Spare." and said[-10:] == ["Done."] * 10
    assert max(waits) < 5.1 and sum(wait > 0.3 for wait in waits) <= 5
    assert provider.refused < 70  # About one probe a second.


@simulated
async def test_a_wrapped_primary_makes_way_too():
    model = FallbackModel(TextProtocol(Provider(failing(503)).model()), spare())

    def look() -> None: ...

    assert (await Agent(model, tools=[look]).run("Go")).output == "Spare." and now() < 3


@simulated
async def test_a_fallback_that_fails_too_leaves_the_primary_its_patience():
    model = FallbackModel(Provider(until(30, failing(503))).model(), Provider(unreachable).model())
    assert await answer(model) == "Done."


@simulated
async def test_a_primary_uses_up_a_number_of_retries_first():
    provider = Provider(failing(503))
    assert await answer(FallbackModel(provider.model(retries=4), spare())) == "Spare."
    assert len(provider.requests) == 5


async def test_threads_with_their_own_loops_wait_together_over_http():
    asked, early = [], []

    def reply(_):
        asked.append(now())
        if len(asked) == 1:
            return Raw(429, "", {"retry-after": "1"})
        early.append(asked[-1] < asked[0] + 1)
        return "Done."

    def in_thread():
        return asyncio.run(answers(server.chat(), 3))

    async with ScriptedServer(reply) as server:
        heard = asyncio.Event()
        request = ask()
        request.listener.retry = lambda *_: heard.set()
        first = asyncio.create_task(server.chat().complete(request))
        await heard.wait()
        with ThreadPoolExecutor(4) as pool:
            loop = asyncio.get_running_loop()
            said = await asyncio.gather(*(loop.run_in_executor(pool, in_thread) for _ in range(4)))
        await first
    assert said == [["Done."] * 3] * 4 and early == [False] * 13


def test_a_request_whose_event_loop_has_stopped_holds_nobody_up():
    script = [refusal(429, 0.2)]
    model = Provider(lambda *_: script and script.pop(), seconds=0).model(retries=0)
    stopped = asyncio.new_event_loop()
    assert stopped.run_until_complete(answer(model)).status == 429
    left_behind = stopped.create_task(answer(model))
    stopped.run_until_complete(asyncio.sleep(0.05))
    assert asyncio.run(asyncio.wait_for(answer(model), 30)) == "Done."
    assert stopped.run_until_complete(left_behind) == "Done."
    stopped.close()
