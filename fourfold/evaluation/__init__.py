"""Compare agents on tasks with known answers."""

from fourfold.evaluation.runner import evaluate
from fourfold.evaluation.scorers import Judge, Scorer, contains, exact, numeric
from fourfold.evaluation.summary import Outcome, Report, Summary
from fourfold.evaluation.tasks import Case, TaskFile

__all__ = [
    "Case",
    "Judge",
    "Outcome",
    "Report",
    "Scorer",
    "Summary",
    "TaskFile",
    "contains",
    "evaluate",
    "exact",
    "numeric",
]
