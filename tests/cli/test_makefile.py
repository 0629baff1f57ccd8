import subprocess

import pytest
from running import ROOT


@pytest.mark.parametrize(
    "task", ["-", 'it\'s "$5" `id` $(shell id) $$HOME; 50% #1 \\ \u00e9\nnext']
)
def test_the_demos_task_stays_text(tmp_path, task):
    (tmp_path / "fourfold").write_text("#!/bin/sh\ncat\n")
    (tmp_path / "fourfold").chmod(0o755)
    stamp = f"{tmp_path}/.demo"
    command = ["make", "-s", "-o", stamp, "demo", f"VENV={tmp_path}", f"BIN={tmp_path}"]
    done = subprocess.run([*command, f"TASK={task}"], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == task, done.stderr
