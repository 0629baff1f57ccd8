import ast
import subprocess
import sys
from pathlib import Path

from databases import database_url


def test_killed_runs_resume_to_the_same_answer_and_repeat_no_write(tmp_path):
    with database_url("postgres", tmp_path):  # Skips where there is no server.
        script = Path(__file__).parents[1] / "drill.py"
        totals = ast.literal_eval(
            subprocess.check_output([sys.executable, script, "20"], text=True)
        )
    assert totals["kills"] >= 20


def test_runs_outlive_rolling_restarts_an_outage_and_a_rate_limit(tmp_path):
    with database_url("postgres", tmp_path):
        command = [sys.executable, Path(__file__).parents[1] / "restarts.py", "80", "2", "3"]
        totals = ast.literal_eval(subprocess.check_output(command, text=True))
    assert (totals["runs"], totals["restarts"]) == (80, 2)
    assert totals["runs that moved"] and totals["requests in the outage"]
