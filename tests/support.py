"""Helpers that tests in several folders share."""

import os

import pytest


def unavailable(reason):
    """Skip for want of a server or a download, except in CI, which provides them all."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)
