"""The rules: what users, approvers and operators do to one conversation.

To add one, write a `@rule` that calls the agent inside `self.process`.
"""

import asyncio
import random
import re
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import hypothesis
from clock import InstantLoop
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from fourfold import ConfigurationError, ConflictError, ReplayError, StoreError, UnknownRunError
from fourfold.messages import ActionEnded, ActionStarted, Approval, Decided
from simulation.deployment import FRONT, HEIR, HELPER, LIMITS, STRATEGIES, Setup, team
from simulation.disk import Disk
from simulation.interceptors import INTERCEPTORS
from simulation.invariants import Referee
from simulation.world import EFFECTS, MISHAPS

# After ten histories Hypothesis mostly plays variations of them, and new ones find more.
SETTINGS = hypothesis.settings(
    max_examples=10,
    stateful_step_count=10,
    deadline=None,
    database=None,
    derandomize=False,
    suppress_health_check=list(hypothesis.HealthCheck),
)
LONGEST_RUN = 3600
OTHER_CHARGE = re.compile(r"asks charge\(.*\), where (the journal has )?charge\(")


def some(values, least=0, most=None):
    return st.lists(st.sampled_from(list(values)), min_size=least, max_size=most, unique=True)


def setups(strategies):
    return st.builds(
        Setup,
        strategy=st.sampled_from(strategies),
        tools=some(EFFECTS, 1, 3).map(tuple),
        approvals=some(EFFECTS).map(frozenset),
        interceptors=some(INTERCEPTORS, 0, 2).map(tuple),
        limits=st.sampled_from(["roomy"] * 4 + list(LIMITS)),
        has_catalogue=st.sampled_from([False] * 4 + [True]),
    )


OTHER_AGENT = st.none() | setups([name for name in STRATEGIES if name != "lats"])
VERDICTS = [True, False, "edit"]

MOMENTS = [kind.stored_prefix() for kind in (ActionStarted, ActionEnded, Approval, Decided)]
STORE_TROUBLE = ("crash", "outage", "hiccup")
# What befalls a process, at which of its journal entries, and how many seconds later.
TROUBLE = st.none() | st.tuples(
    st.sampled_from([*STORE_TROUBLE, "cancel", "caller leaves", "shutdown"]),
    st.tuples(st.sampled_from(range(1, 30)), st.just(b""))
    | st.tuples(st.sampled_from([1, 1, 2, 3]), st.sampled_from(MOMENTS)),
    st.sampled_from([None, 0, 0.2, 0.35, 0.6, 3]),
)


class Simulation(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.loop = InstantLoop()
        self.run_id = self.state = None
        self.open_questions = []
        self.turns = 0
        self.has_changed_caps = False
        """Then `order` asks for another charge than the one that it had begun."""
        self.epochs = {}
        """Of each run, when it was last judged."""

    @initialize(
        seed=st.integers(0, 2**32),
        setup=setups(list(STRATEGIES)),
        helper=OTHER_AGENT,
        heir=OTHER_AGENT,
        is_chatty=st.booleans(),
        mishaps=some(MISHAPS, 1, 4),
        latency=st.sampled_from([0, 0.125]),
        trouble=TROUBLE,
    )
    def begin(self, seed, setup, helper, heir, is_chatty, mishaps, latency, trouble):
        self.referee = Referee(random.Random(seed), mishaps)
        self.world = self.referee.world
        self.disk = Disk(latency, self.referee)
        self.setups, self.is_chatty = {FRONT: setup, HELPER: helper, HEIR: heir}, is_chatty
        self.next_turn(trouble)

    # Users

    @precondition(lambda self: self.state != "waiting")
    @rule(trouble=TROUBLE)
    def next_turn(self, trouble):
        self.turns += 1
        self.run_id, self.has_lacked_tools = f"turn{self.turns}", False
        options = {"run_id": self.run_id, "conversation": "c", "deps": self.world}
        self.process(self.agent.run("Go", **options), trouble)

    @precondition(lambda self: self.state in ("running", "waiting", "error", "cancelled"))
    @rule(trouble=TROUBLE)
    def resume(self, trouble):
        self.process(self.agent.resume(self.run_id, deps=self.world, revive=True), trouble)

    @precondition(lambda self: self.state in ("running", "waiting", "error"))
    @rule(trouble=TROUBLE)
    def cancel(self, trouble):
        self.process(self.agent.cancel(self.run_id), trouble)

    @precondition(lambda self: self.state in ("running", "waiting", "error"))
    @rule()
    def send(self):
        self.loop.run_until_complete(self._send())

    async def _send(self, delay=0):
        await asyncio.sleep(delay)
        text = self.referee.dialogue.new_message(self.run_id)
        message = self.referee.dialogue.messages[text]
        with suppress(StoreError):  # Nobody knows whether it is in.
            try:
                await self.agent.send(self.run_id, text)
                message.is_accepted = True
            except (ConflictError, UnknownRunError):
                self.referee.expect(not message.was_shown, 6, f"{text} came, and was refused")
                message.is_accepted = False

    # Approvers

    @precondition(lambda self: self.open_questions)
    @rule(says=st.lists(st.sampled_from([*VERDICTS, None]), min_size=1, max_size=3))
    def answer(self, says):
        """Grant, edit, deny or leave each question. Whether a call happened is told truthfully."""
        for question, yes in zip(self.open_questions, says * 99, strict=False):
            if yes is not None:
                self.loop.run_until_complete(self._answer(question, yes))
        self.open_questions = [q for q in self.open_questions if q.is_open]

    @precondition(lambda self: self.open_questions)
    @rule(yes=st.sampled_from(VERDICTS), trouble=TROUBLE)
    def answer_all_and_resume(self, yes, trouble):
        self.answer([yes])
        self.resume(trouble)

    async def _answer(self, question, yes):
        ids, question.is_open = (self.run_id, question.asked.id), False
        with suppress(ConflictError):  # The run has gone on without it, and says so.
            if call := question.about:
                await self.agent.settle(*ids, happened=call.applied)
                question.answer, call.settled = call.applied, True
                if call.applied:
                    self.world.succeeded(call)
                return
            if not yes:
                await self.agent.deny(*ids)
            elif question.asked.kind == "external":
                await self.agent.answer(*ids, self.referee.dialogue.new_answer(question.place))
            else:
                is_edited = yes == "edit" and question.asked.editable != ()
                edit = {"amount": self.world.dice.choice((1, 2, 3))} if is_edited else None
                edit = edit and question.asked.arguments | edit
                await self.agent.approve(*ids, arguments=edit)
                question.edit = edit
            question.answer = bool(yes)
            if question.asked.kind == "external" and (call := self.world.call_at(question.place)):
                call.applied, call.settled = question.answer, True

    # Operators

    @rule(
        change=st.one_of(
            st.fixed_dictionaries({"instructions": st.just("Be kind.")}),
            st.fixed_dictionaries({"limits": st.sampled_from(list(LIMITS))}),
            st.fixed_dictionaries({"approvals": some(EFFECTS).map(frozenset)}),
            st.fixed_dictionaries({"interceptors": some(INTERCEPTORS, 0, 2).map(tuple)}),
            st.fixed_dictionaries({"removed": some(EFFECTS, 0, 2).map(frozenset)}),
        ),
        currency=st.sampled_from(["usd", "eur"]),
    )
    def deploy(self, change, currency):
        self.world.currency = currency
        if (new := change.get("interceptors")) is not None:
            olds = [setup.interceptors for setup in self.setups.values() if setup]
            self.has_changed_caps |= any(("Caps" in old) != ("Caps" in new) for old in olds)
        self.setups = {name: old and replace(old, **change) for name, old in self.setups.items()}
        vars(self).pop("agent", None)

    @cached_property
    def agent(self):
        agent = team(self.setups, self.world, self.disk)
        self.referee.holding = agent.registry.holding
        return agent

    # One process, from its start to its end

    def process(self, work, trouble):
        self.has_lacked_tools |= bool(self.setups[FRONT].removed)
        self.loop.run_until_complete(self._process(work, trouble))

    async def _process(self, work, trouble):
        async with self.agent, asyncio.timeout(LONGEST_RUN):
            caller = asyncio.create_task(work)
            timers = self._arrange(caller, *trouble) if trouble else []
            delays = self.world.dice.choices(range(24), k=self.world.dice.choice((0, 1, 1, 2)))
            senders = [asyncio.create_task(self._send(n / 8)) for n in delays if self.is_chatty]
            await asyncio.wait([caller])
            for timer in timers:
                timer.cancel()
            while left := asyncio.all_tasks() - {asyncio.current_task()}:
                await asyncio.wait(left)
            await asyncio.gather(*senders)
        if not caller.cancelled():
            if error := caller.exception():
                self._is_expected(error, trouble)
            else:
                self.referee.resumed(caller.result())
        self.disk.restart()
        await self._take_stock()

    def _arrange(self, caller, kind, entry, delay):
        timers = []

        def strike():
            self.disk.is_down = kind in STORE_TROUBLE
            if kind == "hiccup":
                timers.append(self.loop.call_later(0.1, self.disk.restart))
            if kind in ("crash", "caller leaves"):
                caller.cancel()
            elif kind not in STORE_TROUBLE:
                ending = self.agent.cancel(self.run_id) if kind == "cancel" else self.agent.drain(0)
                task = asyncio.create_task(ending)
                task.add_done_callback(lambda task: task.cancelled() or task.exception())

        def later():
            timers.append(self.loop.call_later(delay, strike))

        self.disk.at_entry(*entry, strike if delay is None else later)
        return timers

    def _is_expected(self, error, trouble):
        """A run that cannot go on has lost its approved calls, so few errors are excused."""
        kind = trouble and trouble[0]
        is_excused = (
            (isinstance(error, StoreError) and kind in STORE_TROUBLE)
            or (kind == "shutdown" and "can be resumed" in str(error))
            or (isinstance(error, ReplayError | ConfigurationError) and self.has_lacked_tools)
            or (self.has_changed_caps and OTHER_CHARGE.search(str(error)))
        )
        self.referee.expect(is_excused, 3, f"the run raised {error!r}")

    async def _take_stock(self):
        for record in reversed(await self.disk.runs(limit=None)):
            run_id = record.key.run_id
            if self.epochs.get(run_id) == record.epoch:
                continue
            self.epochs[run_id] = record.epoch
            self.referee.reload(run_id, await self.disk.read(record.key))
            if result := await self.agent.result(run_id):
                self.referee.ended(result)
                if result.status != "waiting":
                    self.referee.dialogue.ended(result, await self.agent.history("c"))
        (latest,) = await self.disk.runs(limit=1)
        self.run_id, self.state = latest.key.run_id, latest.state
        self.open_questions = [
            question
            for (run_id, _), question in self.referee.questions.items()
            if run_id == self.run_id and question.is_open
            if self.state in ("running", "waiting", "error")
        ]

    @invariant()
    def nothing_is_amiss(self):
        if self.referee.faults:
            for run_id, events in self.referee.journals.items():
                hypothesis.note("\n".join([run_id, *map(_line, events)]))
            raise AssertionError(self.referee.faults[0])

    def teardown(self):
        self.loop.close()


def play(seed):
    """A few histories. Returns how many, and raises if one breaks an invariant."""
    played = 0

    def counted():
        nonlocal played
        played += 1
        return Simulation()

    try:
        run_state_machine_as_test(hypothesis.seed(seed)(counted), settings=SETTINGS)
    except Exception as error:
        error.add_note(f"To see it again: make simulate COUNT=1 SEED={seed}")
        raise
    return played - 1  # Each seed begins with the same, simplest one.


def _line(event):
    fields = event.model_dump(exclude={"meta", "usage", "system"}, exclude_defaults=True)
    return f"  {event.seq} {event.meta.path} {event.wire_name} {fields}"
