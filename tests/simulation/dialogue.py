"""What must hold of the words of people, judged by what the models are shown.

6. A message that was accepted is never lost, and no model is given it twice.
7. An outside answer is the result of its own call, and of no other.
8. The agent that was handed the conversation is the one that answers.
"""

from collections import Counter
from dataclasses import dataclass

from fourfold import Observation
from fourfold.history import UserMessage
from fourfold.messages import Summary
from simulation.deployment import FRONT, HELPER


@dataclass
class Message:
    run_id: str
    is_accepted: bool | None = None
    """None while its sender has not been told."""
    was_shown: bool = False


class Dialogue:
    def __init__(self, expect):
        self._expect = expect
        self.messages = {}
        """By their text."""
        self._answers = {}
        """By their text: the place of the call."""
        self._is_summarised = False
        self._keepers = {FRONT}
        """Who may have the conversation. A hand-off is sure only once its turn completes."""

    def new_message(self, run_id):
        self.messages[text := f"[message {len(self.messages)}]"] = Message(run_id)
        return text

    def new_answer(self, place):
        self._answers[text := f"[answer {len(self._answers)}]"] = place
        return text

    def shown(self, agent, history):
        """A model is sent a request."""
        if not self.messages:
            return
        for text, count in self._words(history).items():
            self._expect(count == 1, 6, f"{agent} is given {text} {count} times")
            if message := self.messages.get(text):
                self._expect(agent != HELPER, 6, f"a sub-agent is given {text}")
                self._expect(message.is_accepted is not False, 6, f"{text} was refused, and came")
                message.was_shown = True

    def _words(self, history):
        texts = [said.text for said in history if isinstance(said, UserMessage)]
        return Counter(text for text in texts if text in self.messages)

    def stored(self, event):
        self._is_summarised |= isinstance(event, Summary)
        # A sub-agent that is a flow gives its last step's result as its own.
        if not isinstance(event, Observation) or event.call.name == HELPER:
            return
        here = event.meta.run_id, event.meta.path
        if place := self._answers.get(event.text):
            self._expect(place == here, 7, f"{event.text} to {place} is given at {here}")

    def ended(self, result, history):
        """`history` is the conversation that the next turn is shown."""
        heirs = [seen.handed_to for seen in result.all(Observation) if seen.handed_to]
        self._keepers.update(heirs)
        if result.status == "completed":
            self._expect(
                result.agent in (heirs[-1:] or self._keepers), 8, f"{result.agent} answers"
            )
            self._keepers = {result.agent}
            self._expect(not result.unheard, 6, f"the run completes without {result.unheard}")
        kept = self._words(history)
        for text, message in self.messages.items():
            if message.run_id == result.run_id and message.is_accepted:
                self._expect(message.was_shown or text in result.unheard, 6, f"{text} is lost")
                is_kept = kept[text] == 1 or (self._is_summarised and not kept[text])
                self._expect(is_kept, 6, f"the conversation has {text} {kept[text]} times")
