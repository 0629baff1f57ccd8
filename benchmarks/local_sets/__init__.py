"""Tasks for local_tasks.py. They are model-written and held out: tune prompts on others, or the
figures stop meaning anything."""

import re
from collections import Counter
from typing import NamedTuple

from fourfold import Result


class Task(NamedTuple):
    text: str
    tools: list
    needs: str
    """The names of the tools that must succeed, each as often as it must."""
    value: str

    def check(self, answer: str) -> bool:
        """Whether the answer holds the value. A strategy that asks learns only yes or no."""
        answer = re.sub(r"(?<=\d),(?=\d{3})", "", answer.lower())
        value = re.escape(self.value.lower())
        return bool(re.search(rf"(?<![\w.-]){value}(\.0+)?(?!\w|\.\d)", answer))

    def is_solved(self, result: Result) -> bool:
        succeeded = Counter(
            step.action.name
            for step in result.steps
            if step.action and not step.observation.is_error
        )
        return (
            result.status == "completed"
            and succeeded >= Counter(self.needs.split())
            and self.check(result.output)
        )
