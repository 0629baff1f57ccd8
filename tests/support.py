"""Helpers that tests in several folders share."""

import os

import pytest


def unavailable(reason):
    """Skip for want of a server or a download, except in CI, which provides them all."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def observations(result):
    return [step.observation for step in result.steps if step.observation]


def said(request):
    """All that a scripted model was shown in a request, as one text."""
    parts = [request.history.system]
    for message in request.history:
        parts += [r.text for r in message.results] if message.role == "tool" else [message.text]
    return "\n".join(parts)


def always(*turn):
    """A model turn that repeats for as long as tools are allowed."""
    return lambda request: list(turn) if request.use_tools else "closing words"
