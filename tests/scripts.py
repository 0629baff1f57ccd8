"""Scripted models that answer by role, from the request alone, so that any order of calls works."""

import json

from support import said

from fourfold.testing import ScriptedModel


def step(step_id, action, dependencies=(), **params):
    return {"step_id": step_id, "action": action, "params": params, "dependencies": dependencies}


def plan(*steps):
    return json.dumps({"steps": steps})


def verdict(passed, score=None, reason=""):
    return json.dumps({"passed": passed, "score": score, "reason": reason})


def role(request):
    last = getattr(request.history.messages[-1], "text", "")
    for name, found in [
        ("judge", "You are now the judge of that work" in last),
        ("appraise", "You are now the judge of that unfinished work" in last),
        ("reflect", "You are now an adviser" in last),
        ("summarize", "Summarise that transcript" in last),
        ("plan", "Plan the work that remains" in last),
        ("answer", last.endswith("Now give the final answer to the task.")),
        ("work", "Your step:" in said(request)),
    ]:
        if found:
            return name
    return "think"


def by_role(**roles):
    """Each role is a turn, or a function of the request that gives one."""

    def turn(request):
        given = {"reflect": "Try another way.", **roles}[role(request)]
        return given(request) if callable(given) else given

    return turn


def model(**roles):
    return ScriptedModel(by_role(**roles))


def in_turn(*turns):
    remaining = iter(turns)
    return lambda _: next(remaining)


def results(request):
    """The tool results in a request, in order."""
    return [
        r.text for message in request.history if message.role == "tool" for r in message.results
    ]
