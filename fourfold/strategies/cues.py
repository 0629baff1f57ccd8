"""Choosing a strategy by the words of a task, in English, Korean and Chinese."""

from __future__ import annotations

import re

SHORT_TASK_CHARS = 100
_SCANNED_CHARS = 20_000
# re.ASCII ends an English word at a Korean or Chinese letter, as in "test를".
_ITERATION = re.compile(
    r"\b(optimal|optimi[sz]e|improve|verify|validate|tests?)\b"
    r"|최적|개선|검증|테스트|最优|最優|优化|優化|改进|改進|验证|驗證|测试|測試",
    re.IGNORECASE | re.ASCII,
)
_SEQUENCE = re.compile(
    r"\b(step[- ]by[- ]step|in order(?! to)|(?<!the )first|then|after that)\b"
    r"|단계별|순서대로|먼저|그 ?다음|逐步|一步一步|分步|按顺序|按順序|首先|然后|然後",
    re.IGNORECASE | re.ASCII,
)


def by_cues(task: str) -> str:
    """Cues come before length, since a short task can still ask for testing."""
    if _ITERATION.search(task, 0, _SCANNED_CHARS):
        return "reflexion"
    if _SEQUENCE.search(task, 0, _SCANNED_CHARS):
        return "plan-execute"
    return "react" if len(task) < SHORT_TASK_CHARS else "react-replan"
