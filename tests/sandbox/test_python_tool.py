import subprocess
import sys

import pytest

from fourfold import Agent, ToolError
from fourfold.errors import ConfigurationError
from fourfold.testing import ScriptedModel, call
from fourfold.tools.sandbox import MODULES, python_tool


async def observe(*codes, **limits):
    model = ScriptedModel(*(call("python", code=code) for code in codes), "done")
    result = await Agent(model, tools=[python_tool(**limits)]).run("Go.")
    assert result.status == "completed"
    return [step.observation.text for step in result.steps if step.observation]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("print('a')\n6 * 7  # answer", "a\n42\n"),
        ("x = '한글'; (x,\n 1)", "('한글', 1)\n"),
        ("print(1)", "1\n"),
        ("x = 1", "The code ran and printed nothing."),
        (
            "print('a')\nx = 1 / 0",
            "a\n\ncode, line 2: x = 1 / 0\nZeroDivisionError: division by zero",
        ),
    ],
)
async def test_output_values_and_errors(code, expected):
    assert await observe(code) == [expected]


async def test_nothing_is_kept_between_calls():
    assert "NameError" in (await observe("x = 1", "x"))[1]


@pytest.mark.parametrize(
    "code",
    [
        "while True: pass",
        "while True:\n try:\n  while True: pass\n except BaseException: pass",
        "import time\ntime.sleep(1000)",
        "'a' * 10**11",
        "9 ** 9 ** 9",
        "x = []\nwhile True: x.append('a' * 100_000 + str(len(x)))",
        "while True: print('a' * 1000)",
        "x = []\nfor _ in range(100): x = [x, x]\nx",
    ],
)
async def test_runaway_code_is_an_observation(code):
    (text,) = await observe(code, seconds=0.3, memory_mb=32, output_chars=500)
    assert text.endswith("The limits are 0.3 s and 32 MB.") and len(text) < 1500


async def test_files_network_and_environment_are_absent(tmp_path, monkeypatch):
    monkeypatch.setenv("MARKER", "kept-out")
    (file := tmp_path / "a").write_text("kept-out")
    for code in (
        f"open({str(file)!r}).read()",
        f"import pathlib\npathlib.Path({str(file)!r}).write_text('changed')",
        "import os\nos.getenv('MARKER')",
        "import socket",
        "import subprocess",
    ):
        (text,) = await observe(code)
        assert "Error: " in text and "kept-out" not in text
    assert file.read_text() == "kept-out"


def test_the_description_is_true():
    python = python_tool()
    assert python.effect == "read" and MODULES in python.description
    assert python(f"import {MODULES}\n1") == "1\n"
    for code in (
        "def f(): yield",
        "x = [1]\ndel x[0]",
        "class A:\n @property\n def x(self): pass",
        "class A(Exception): pass",
        "class A(dict): pass",
        "input()",
        "globals()",
        "callable(len)",
    ):
        with pytest.raises(ToolError):
            python(code)


@pytest.mark.parametrize("code", ["def (", "\0", "'\ud800'", "(" * 50_000, "1" * 100_001], ids=len)
def test_bad_code_is_a_tool_error(code):
    with pytest.raises(ToolError, match=r"Error|limit"):
        python_tool()(code)


def test_bad_limits():
    with pytest.raises(ConfigurationError, match="seconds"):
        python_tool(seconds=0)


def test_a_process_exits_cleanly_20_times():
    script = """
import asyncio
from fourfold import Agent
from fourfold.testing import ScriptedModel, call
from fourfold.tools.sandbox import python_tool
model = ScriptedModel([call("python", code="print(6 * 7)"), call("python", code="1 / 0")], "done")
result = asyncio.run(Agent(model, tools=[python_tool()]).run("Go."))
print(min(step.observation.text for step in result.steps if step.observation))
"""
    for _ in range(20):
        done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
        assert (done.returncode, done.stdout.strip(), done.stderr) == (0, "42", "")
