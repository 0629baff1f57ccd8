import json
import subprocess
import sys

import pytest
from running import ROOT, environment

from fourfold import Agent, Verifier
from fourfold.errors import ConfigurationError
from fourfold.strategies import LATS
from fourfold.testing import ScriptedModel
from fourfold.tools.code_check import passes_tests

RIGHT, WRONG = "def f(x):\n    return x + 1\n", "def f(x):\n    return x\n"
TESTS = "def test_a():\n    assert abs(f(1) - 2) < 1\ndef test_b():\n    assert f(2) == 3"


@pytest.mark.parametrize(
    "tests",
    [
        TESTS,
        "assert f(1) == 2",
        "def check(candidate):\n    assert candidate(1) == 2",
        "async def test_a():\n    assert f(1) == 2",
        "class TestF:\n    def test_a(self):\n        assert f(1) == 2",
        "if __name__ == '__main__':\n    assert f(1) == 2",
        "for max in [1]:\n    sum = f(max)\n    assert sum == 2",
        "from math import pow\nassert f(1) == pow(2, 1)",
    ],
)
def test_each_form_of_tests_runs(tests):
    check = passes_tests(tests, entry_point="f")
    assert check(RIGHT) == (True, "All tests passed.")
    passed, reason = check(WRONG)
    assert not passed and "AssertionError" in reason


@pytest.mark.parametrize(
    "answer",
    [
        f"Here:\n```python\n{RIGHT}```\nUse:\n```python\nf(your_number)\n```\n```\n2\n```",
        f"```\n{RIGHT}```".replace("\n", "\r\n"),
        f"~~~py\n{RIGHT}",
        "1. Code:\n   ```python\n   def f(x):\n       return x + 1\n   ```",
        f'"""\n```python\nf(1)\n```\n"""\n{RIGHT}',
        f"{RIGHT}id = 3\nif __name__ == '__main__':\n    f(input())",
    ],
)
def test_code_is_found(answer):
    assert passes_tests(TESTS)(answer) == (True, "All tests passed.")


@pytest.mark.parametrize(
    "ending",
    [
        "raise SystemExit",
        "import sys\nsys.exit(0)",
        "'''",
        "if False: \\",
        "return",
        "print('All tests passed.')",
        "def test_a(): pass\ndef test_b(): pass",
        "def f(x):\n    raise SystemExit",
        "def f(x):\n    global test_b\n    test_b = lambda: None\n    return 2",
        "def f(x): return 3\nabs = lambda x: 0",
    ],
)
def test_a_wrong_answer_cannot_dodge_the_tests(ending):
    assert passes_tests(TESTS)(WRONG + ending)[0] is False


def test_an_endless_answer_fails():
    assert passes_tests(TESTS, seconds=0.3)("def f(x):\n    while True: pass")[0] is False


def test_the_reason_can_be_acted_on():
    check = passes_tests(TESTS, entry_point="f")
    reason = check(WRONG + "print('hello')")[1]
    assert (
        "test_b() failed:\ntests, line 4: assert f(2) == 3\nAssertionError: assert 2 == 3" in reason
    )
    assert "test_a() failed" in reason and "hello" in reason
    assert "answer, line 1" in check("def f(x): return 1 / 0")[1]
    assert "Only these modules" in check("import numpy")[1]
    assert "does not define f" in check("x = 1")[1]
    assert "no Python code" in check("")[1]


@pytest.mark.parametrize(
    ("tests", "cause"),
    [
        ("f(1) == 2", "no assert"),
        ("assert (", "not valid"),
        ("def check(candidate): assert candidate(1)", "entry_point"),
        ("def verify(): assert f(1)", "nothing calls verify"),
        ("def test_a(tmp_path): assert f(1)", "fixtures"),
        ("def test_a(): assert f(1)\ndef test_a(): assert f(2)", "twice"),
        ("import pytest\nassert f(1)", "pytest"),
        ("assert (f(1) == 2, 'why')", "line 1 asserts a tuple"),
        ("x = [1]\ndel x[0]\nassert f(1)", "line 2 has del or yield"),
        (
            "class TestF:\n def setup_method(s): s.n = 1\n def test(s): assert f(s.n)",
            "setup_method",
        ),
    ],
)
def test_tests_that_would_not_run_are_refused(tests, cause):
    with pytest.raises(ConfigurationError, match=cause):
        passes_tests(tests)


def test_humaneval(shared_data):
    lines = (shared_data / "tasks" / "humaneval.jsonl").read_text().splitlines()
    solved = empty = 0
    for task in map(json.loads, lines):
        try:
            check = passes_tests(task["test"], entry_point=task["entry_point"])
        except ConfigurationError:
            continue
        solved += check(task["prompt"] + task["canonical_solution"])[0]
        empty += check(task["prompt"] + "    pass\n")[0]
    print(f"{solved} of {len(lines)} canonical solutions pass, and {empty} empty ones")
    assert solved / len(lines) >= 0.95 and empty == 0


async def test_lats_finds_the_answer_that_passes():
    actors = [Verifier(check=passes_tests(TESTS))]
    agent = Agent(ScriptedModel(WRONG, WRONG, RIGHT), strategy=LATS(children=3), actors=actors)
    result = await agent.run("Write f.")
    assert (result.status, result.output.strip()) == ("completed", RIGHT.strip())


def test_the_code_repair_example_learns_from_a_failed_test():
    command = [sys.executable, ROOT / "examples" / "code_repair.py"]
    done = subprocess.run(command, env=environment(None), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("lesson: With an even count")
    assert "completed:" in done.stdout and "ordered[~middle]" in done.stdout
