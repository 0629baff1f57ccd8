"""What works with no extra installed, and what the rest says."""

import asyncio
import subprocess
import sys
import tomllib
from importlib.metadata import distribution

import pytest
from packaging.requirements import Requirement
from running import ROOT, environment

from fourfold.testing import ScriptedServer, call

LIBRARY = r"""
import asyncio, importlib, re, pathlib
import fourfold
from fourfold import Agent, ConfigurationError, service, tools
from fourfold.service.config import load_config
from fourfold.telemetry.report import html_report
from fourfold.testing import ScriptedServer, call

OF_EXTRAS = re.compile(
    r"fourfold\.(__main__|cli\.editor|fleet|models\.local\.|support\.workbooks"
    r"|tools\.(html|mcp\.|retrieval\.)|service\.(?!__init__|config|declared|importing|reading|streams))"
)
package = pathlib.Path(fourfold.__file__).parent
for file in package.rglob("*.py"):
    name = ".".join(file.relative_to(package.parent).with_suffix("").parts)
    if not OF_EXTRAS.match(name):
        importlib.import_module(name.removesuffix(".__init__"))

async def main():
    for dialect in ("anthropic", "chat", "responses"):
        async with ScriptedServer(call("calculator", expression="6 * 7"), "42") as server:
            own = [tools.calculator, tools.search_tool(server.url), *tools.file_tools(".")]
            async with Agent(getattr(server, dialect)(), tools=own, store="sqlite:///db") as agent:
                assert (await agent.run("What is 6 * 7?")).value == "42"

asyncio.run(main())
pathlib.Path("config.yaml").write_text("max_runs: 1")
for use in (
    tools.fetch_tool,
    lambda: html_report([]),
    lambda: load_config("config.yaml"),
    lambda: service.create_app,
    lambda: tools.Index("index.db"),
    tools.python_tool,
    lambda: tools.MCPTools("a-server"),
    lambda: importlib.import_module("fourfold.fleet"),
):
    try:
        use()
    except ConfigurationError as error:
        print(re.search(r'pip install "\.\[(\w+)\]"', str(error))[1])
"""


def installed_with(requirements, extras=()):
    for needed in map(Requirement, requirements or ()):
        if not needed.marker or any(needed.marker.evaluate({"extra": e}) for e in ("", *extras)):
            yield needed.name
            yield from installed_with(distribution(needed.name).requires, needed.extras)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder of links to the packages that a plain install brings, and to no others."""
    folder = tmp_path_factory.mktemp("site")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    links = {"fourfold": ROOT / "fourfold"}
    for package in map(distribution, set(installed_with(project["dependencies"]))):
        # OpenTelemetry's packages share one folder.
        tops = {"/".join(f.parts[: 1 + (f.parts[0] == "opentelemetry")]) for f in package.files}
        links |= {top: package.locate_file(top) for top in tops - {"..", "__pycache__"}}
    (folder / "opentelemetry").mkdir()
    for name, target in links.items():
        (folder / name).symlink_to(target)
    return folder


@pytest.fixture
def python(site, tmp_path):
    async def run(*args, server=None, **variables):
        return await asyncio.to_thread(
            subprocess.run,
            [sys.executable, "-S", *args],
            env=environment(server, PYTHONPATH=str(site), **variables),
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )

    return run


async def test_the_core_runs_and_the_rest_names_its_extra(python):
    done = await python("-c", LIBRARY)
    assert done.returncode == 0, done.stderr
    assert done.stdout == "web\nreport\nyaml\nserver\nrag\nsandbox\nmcp\ntemporal\n"


async def test_the_command_runs_and_shows(python):
    async with ScriptedServer(call("calculator", expression="6 * 7"), "42") as server:
        args = "run", "What is 6 * 7?", "--model", "openai:gpt-6-luna", "--run-id", "plain"
        ran = await python("-m", "fourfold", *args, server=server)
    assert ran.stdout == "42\n", ran.stderr
    assert "calculator" in (await python("-m", "fourfold", "show", "plain")).stdout


async def test_help_loads_no_sdk_or_renderer(python):
    done = await python("-X", "importtime", "-m", "fourfold", "--help")
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    heavy = "anthropic httpx aiohttp jsonschema genai_prices rich opentelemetry.sdk"
    assert "Usage" in done.stdout and "typer" in loaded and not loaded & set(heavy.split())


@pytest.mark.parametrize(
    ("args", "is_traced", "extra"),
    [(["run", "Hello"], True, "otlp"), (["eval", "tasks.csv", "--html", "page"], False, "report")],
)
async def test_a_missing_extra_is_named_before_the_model_is_asked(
    python, tmp_path, args, is_traced, extra
):
    (tmp_path / "tasks.csv").write_text("task,expected\nHello,Hi\n")
    async with ScriptedServer() as server:
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": server.url} if is_traced else {}
        done = await python("-m", "fourfold", *args, server=server, **variables)
    assert done.returncode and f'pip install ".[{extra}]"' in done.stderr
    assert not server.requests and "Traceback" not in done.stderr
