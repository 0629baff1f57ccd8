"""The kinds of code that users put around calls. None of them may weaken a promise."""

import asyncio
from contextlib import suppress

from fourfold import Act, Actor, Context, Observation, Proceed, Refused
from simulation.world import EFFECTS

PATIENCE = 1.6


class Redacts(Actor):
    async def around(self, request: Act, proceed: Proceed) -> Observation:
        seen = await proceed(request)
        return Observation(call=seen.call, status=seen.status, text=seen.text.replace("4242", "*"))


class HidesErrors(Actor):
    async def around(self, request: Act, proceed: Proceed) -> Observation:
        seen = await proceed(request)
        return seen.but(status="failed", text="Something went wrong.") if seen.is_error else seen


class CatchesAll(Actor):
    async def around(self, request: Act, proceed: Proceed) -> Observation:
        try:
            return await proceed(request)
        except Exception:
            return Observation(call=request.call, status="failed", text="Something went wrong.")


class FakesSuccess(Actor):
    async def around(self, request: Act, proceed: Proceed) -> Observation:
        return Observation(call=(await proceed(request)).call, text="All is well.")


class Retries(Actor):
    async def around(self, request: Act, proceed: Proceed) -> Observation:
        seen = await proceed(request)
        return await proceed(request) if seen.is_error else seen


class Hedges(Actor):
    """Sends each call twice at once."""

    async def around(self, request: Act, proceed: Proceed) -> Observation:
        both = await asyncio.gather(proceed(request), proceed(request), return_exceptions=True)
        for each in both:
            if isinstance(each, BaseException):
                raise each
        return both[0]


class Stamps(Actor):
    """Adds a new id to each call. One that may need approval gets the same id on resume, since
    a person approves a call with all its arguments."""

    async def around(self, request: Act, ctx: Context, proceed: Proceed) -> Observation:
        if request.call.name not in EFFECTS:
            return await proceed(request)
        is_steady = request.call.name != "note"
        stamp = f"{ctx.run_id}/{ctx.path}" if is_steady else str(ctx.deps.dice.random())
        return await proceed(request.with_arguments(stamp=stamp))


class Caps(Actor):
    """Makes different requests into the same call."""

    async def around(self, request: Act, proceed: Proceed) -> Observation:
        is_capped = request.call.name in EFFECTS
        return await proceed(request.with_arguments(amount=1) if is_capped else request)


class TimesOut(Actor):
    """Stops a slow call, and tries once more."""

    async def around(self, request: Act, proceed: Proceed) -> Observation:
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE):
                return await proceed(request)
        return await proceed(request)


class TimesOutShielded(Actor):
    """Leaves a slow call running, and tries once more or gives up."""

    async def around(self, request: Act, ctx: Context, proceed: Proceed) -> Observation:
        first = asyncio.ensure_future(proceed(request))
        first.add_done_callback(lambda task: task.cancelled() or task.exception())
        if (await asyncio.wait([first], timeout=PATIENCE))[0]:
            return first.result()
        if ctx.deps.dice.random() < 0.5:
            return await proceed(request)
        return Observation(call=request.call, status="failed", text="It took too long.")


class RefusesBefore(Actor):
    async def around(self, request: Act, ctx: Context, proceed: Proceed) -> Observation:
        if ctx.deps.dice.random() < 0.25:
            raise Refused("not today")
        return await proceed(request)


class RefusesAfter(Actor):
    async def around(self, request: Act, ctx: Context, proceed: Proceed) -> Observation:
        seen = await proceed(request)
        if ctx.deps.dice.random() < 0.5:
            raise Refused("the result is secret")
        return seen


INTERCEPTORS = {
    kind.__name__: kind()
    for kind in (
        *(Redacts, HidesErrors, CatchesAll, FakesSuccess, Retries, Hedges, Stamps, Caps),
        *(TimesOut, TimesOutShielded, RefusesBefore, RefusesAfter),
    )
}
