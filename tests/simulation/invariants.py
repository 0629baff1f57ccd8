"""What must hold. The referee judges by the world and the stored bytes, not by the runtime's word.

1. No write of unknown outcome is made again without a check or a person.
2. Nothing denied or undecided runs, and of an edited call only the edit.
3. An approved call is never lost, and neither is an outside answer.
4. `result.writes` agrees with the world.
5. The live state equals the resumed state after every entry.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass

from fourfold import ActionStarted, Approval, Event, Observation
from fourfold.messages import Halted, RunEntered
from fourfold.messages.base import is_within
from fourfold.state.fold import RunState
from simulation.dialogue import Dialogue
from simulation.world import EFFECTS, Call, World, plain


@dataclass(eq=False)
class Question:
    """An `Approval`, and what a person said to it."""

    asked: Approval
    about: Call | None
    """The interrupted call, if that is what it asks about."""
    answer: bool | None = None
    is_open: bool = True
    """False once it is answered, or the run has turned an answer down."""
    edit: dict | None = None

    @property
    def arguments(self):
        return self.edit or self.asked.arguments

    @property
    def place(self):
        return self.asked.meta.run_id, self.asked.meta.path


class Referee:
    def __init__(self, dice, mishaps):
        self.world = World(dice, mishaps, self)
        self.dialogue = Dialogue(self.expect)
        self.faults = []
        """Collected, since the runtime would catch what a tool or a store raises."""
        self.questions = {}
        self.journals = defaultdict(list)
        self.holding = {}
        """The live runs of the process at work."""
        self._resumed = defaultdict(RunState)
        """The fold of each run's stored bytes."""
        self._in_transit = {}
        self._subjects = {}

    def expect(self, holds, invariant, complaint):
        if not holds:
            self.faults.append(f"invariant {invariant}: {complaint}")

    def appending(self, key, entries):
        """The entries count as stored from here. If they get lost, `reload` forgets them."""
        state = self._resumed[key.run_id]
        events = [Event.from_json(entry) for entry in entries]
        for event in events:
            if isinstance(event, Approval) and event.kind == "unknown_outcome":
                self._subjects[key.run_id, event.id] = self._subject(event)
            state.apply(event)
        if live := self.holding.get(key):
            self.expect(live.state == state, 5, f"the states differ at event {events[-1].seq}")
        self._in_transit[key] = events

    def stored(self, key, entries):
        events = self._in_transit.pop(key)
        self.journals[key.run_id] += events
        for call in self.world.calls:
            call.recorded |= call.place[0] == key.run_id and 0 < call.answered_at < events[-1].seq
        for event in events:
            self.dialogue.stored(event)
            if isinstance(event, ActionStarted) and event.effect != "read":
                self.world.intend(event)
            elif isinstance(event, Approval):
                self._asked(event)

    def _asked(self, asked):
        if (asked.meta.run_id, asked.id) in self.questions:
            question = self.questions[asked.meta.run_id, asked.id]
            question.asked, question.is_open = asked, question.answer is None
            return
        new = Question(asked, self._subjects.get((asked.meta.run_id, asked.id)))
        for old in self.questions.values():
            is_same = (old.place, old.about, old.asked.kind) == (new.place, new.about, asked.kind)
            is_same &= old.arguments == asked.arguments or asked.kind == "external"
            self.expect(not is_same, 3, f"the question at {asked.meta.path} is asked anew")
        self.questions[asked.meta.run_id, asked.id] = new
        if asked.kind == "external" and EFFECTS[asked.tool]:  # From here on anyone may make it.
            call = self.world.call_at(new.place)
            self.expect(call and not call.entered, 1, f"{asked.tool} goes out with no intent")
            if call:
                self._no_repeat(call, "")
                self._has_consent(call, is_needed=False)
                call.entered = True

    def reload(self, run_id, entries):
        """As a new process would. Whatever the last one heard and did not store is lost."""
        self._resumed[run_id] = RunState.of(map(Event.from_json, entries))
        for call in self.world.calls:
            call.answered_at = 0

    def _subject(self, asked):
        """The interrupted call that a person would take the question to be about."""
        doubts = [doubt.start for doubt in self._resumed[asked.meta.run_id].writes.doubts()]
        named = [
            s for s in doubts if (s.call.name, s.call.arguments) == (asked.tool, asked.arguments)
        ]
        here = [
            s for s in named if (s.meta.run_id, s.meta.path) == (asked.meta.run_id, asked.meta.path)
        ]
        return next(c for c in self.world.calls if c.start.meta == (here or named)[0].meta)

    def entering(self, ctx, what, call):
        """A tool is about to change the world."""
        self.expect(call and not call.entered, 1, f"{what} runs with no stored intent")
        if call:
            self._no_repeat(call, ctx.idempotency_key)
            self._has_consent(call, ctx.tools[what[0]].approval)

    def reading(self, run_id, name, amount, is_needed):
        """A read that starts early has no place in the run yet."""
        granted = [q for q in self.questions.values() if q.answer and q.place[0] == run_id]
        approved = [(q.asked.tool, plain(q.arguments)["amount"]) for q in granted]
        self.expect(not is_needed or (name, amount) in approved, 2, f"{name} was not approved")

    def _no_repeat(self, call, key):
        made = [c for c in self.world.calls if c.entered and c.what[0] == call.what[0]]
        if EFFECTS[call.what[0]] == "idempotent":
            if any(c.key == key and c.place == call.place for c in made):
                return  # One request again, which its key makes harmless.
            made = [c for c in made if c.key != key]
        for earlier in made:
            if earlier.place == call.place:
                self.expect(not earlier.applied, 1, f"{call} repeats its own request's {earlier}")
            if earlier.place == call.place or earlier.what == call.what:
                is_known = earlier.known or earlier.key in self.world.spent_keys
                self.expect(is_known, 1, f"{call} repeats {earlier}, of unknown outcome")
        for question in self.questions.values():
            about = question.about
            if about and (question.place, about.what) == (call.place, call.what):
                self.expect(not about.applied, 1, f"{call} runs although {about} happened")

    def _has_consent(self, call, is_needed):
        asked = [
            question
            for question in self.questions.values()
            if question.place[0] == call.place[0] and question.asked.kind == "approval"
            if question.asked.tool == call.what[0]
        ]
        same = [q for q in asked if plain(q.arguments) == plain(call.start.call.arguments)]
        if is_needed or any(question.place == call.place for question in asked):
            # A deploy that drops the need for approval may drop an interceptor's stamp too.
            ignored = {} if is_needed else {"stamp": ""}
            made = plain(call.start.call.arguments) | ignored
            granted = [q for q in asked if q.answer and q.place == call.place]
            is_approved = any(plain(q.arguments) | ignored == made for q in granted)
            self.expect(is_approved, 2, f"{call} was not approved")
            return
        entered = max(e.seq for e in self.journals[call.place[0]] if isinstance(e, RunEntered))
        if any(q.asked.seq < entered for q in same):  # A later one may have raced the call.
            alike = [q for q in asked if self.world.what(q.asked.tool, q.arguments) == call.what]
            self.expect(any(q.answer for q in alike), 2, f"{call} goes round a question")

    def ended(self, result):
        self._writes_agree(result)
        if result.status == "completed":
            self._approved_calls_reached(result)

    def resumed(self, result):
        """An answer that the run does not take up is as good as lost."""
        if result.status == "waiting":
            awaited = [self.questions[result.run_id, asked.id] for asked in result.approvals]
            self.expect(any(q.is_open for q in awaited), 3, "the run waits, and nobody can answer")

    def _approved_calls_reached(self, result):
        """Each one began, or whoever asked for it, or for the work around it, was told."""
        told = [e.meta.path for e in result.events if isinstance(e, Observation | ActionStarted)]
        around = [e.meta.path for e in result.all(Halted)]
        around += [e.meta.path for e in result.all(Observation) if "approved" in e.content]
        latest = {q.place: q for q in self.questions.values() if not q.about}
        for (run_id, path), question in latest.items():
            if run_id == result.run_id and question.answer:
                is_told = path in told or any(is_within(path, outer) for outer in around)
                self.expect(is_told, 3, f"the call approved at {path} is lost")

    def _writes_agree(self, result):
        calls = [call for call in self.world.calls if call.place[0] == result.run_id]
        listed = Counter((w.tool, repr(w.arguments), w.outcome) for w in result.writes)
        groups = defaultdict(list)
        for call in calls:
            if EFFECTS[call.what[0]]:
                groups[call.what[0], repr(call.start.call.arguments)].append(call)
        for name, arguments in dict.fromkeys([*groups, *[each[:2] for each in listed]]):
            made = [call for call in groups[name, arguments] if call.applied]
            least = len({call.key for call in made}) if EFFECTS[name] == "idempotent" else len(made)
            ok, unknown = listed[name, arguments, "ok"], listed[name, arguments, "unknown"]
            said = f"{name}({arguments}) is listed as {ok} ok and {unknown} unknown"
            self.expect(ok <= len(made) and least <= ok + unknown, 4, f"{said}, and made {made}")
            # An outcome is stored after its check, which may be cut short.
            doubts = [c for c in groups[name, arguments] if not c.recorded or name == "book"]
            self.expect(unknown <= len(doubts), 4, f"{said}, but the doubts are {doubts}")
