import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from fourfold import ConfigurationError
from fourfold.service.config import load_config
from fourfold.service.declared import Environment, load_definition

EXAMPLES = Path(__file__).parents[2] / "examples/declared"
HEAD = "name: a\ntype: flow\ntools: [{type: calculator}]\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


def test_yaml_keeps_what_was_written(tmp_path):
    values = "[no, on, 1.10, 2027-01-01, 010, 1:30, 1e3, '5', 5, 0.5, true]"
    text = f"{HEAD}parameters:\n  a: &a {{on: {values}}}\n  b: {{<<: *a, c: 1}}"
    (file := tmp_path / "a.yaml").write_text(text, encoding="utf-16")
    kept = ["no", "on", "1.10", "2027-01-01", "010", "1:30", "1e3", "5", 5, 0.5, True]
    assert load_definition(file).parameters["b"] == {"on": kept, "c": 1}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.yaml", HEAD + "name: b", "'name' is given twice"),
        ("a.json", '{"name": "a", "name": "b"}', "'name' is given twice"),
        ("a.yaml", BOMB, "too large"),
        ("a.yaml", "a: &a [*a]", "nested too deeply"),
        ("a.yaml", "a: !!python/name:os.getcwd", "tags"),
        ("a.yaml", HEAD + "---\n" + HEAD, "single document"),
        ("a.yaml", HEAD + "tols: []", "tols: unknown"),
        ("a.yaml", "", "expected an object"),
        ("a.json", "[" * 100_000, "nested"),
    ],
    ids=range(9),
)
def test_bad_files_are_refused(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(ConfigurationError, match=cause):
        load_definition(tmp_path / name)


def test_configuration(tmp_path, monkeypatch):
    monkeypatch.setenv("ANN", "t1")
    (file := tmp_path / "c.yml").write_text(
        "store: sqlite:///runs.db\ntools: {python: no, files: .}\n"
        "users: [{name: ann, role: admin, token_env: ANN}, {name: bo, token: 0123}]"
    )
    config = load_config(file)
    assert config.tokens() == {"t1": ("ann", "admin"), "0123": ("bo", "user")}
    assert config.store == f"sqlite:///{tmp_path / 'runs.db'}"
    assert set(Environment(config).tools) == {
        "calculator",
        "read_file",
        "list_files",
        "search_files",
    }


async def test_the_examples_build(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "unused")
    environment = Environment(load_config(EXAMPLES / "config.yaml"))
    built = [environment.build(definition) for definition in environment.agents()]
    assert [declared.agent.name for declared in built] == ["calculator", "manual"]


def test_fourfold_run_takes_a_definition(tmp_path):
    text = (EXAMPLES / "calculator.yaml").read_text()
    (tmp_path / "a.yaml").write_text(text.replace("question}", "question} * ${parameters.n}"))
    (tmp_path / "c.yaml").write_text("limits: {steps: 5}")

    def run(*flags):
        command = [sys.executable, "-m", "fourfold", "run", "6", "--agent", "a.yaml", *flags]
        env = os.environ | {"XDG_DATA_HOME": str(tmp_path), "FOURFOLD_STORE": "memory"}
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    assert (
        json.loads(run("--config", "c.yaml", "--param", "n=7", "--json").stdout)["output"] == "42"
    )
    assert "${parameters.n} has no value" in run().stderr
