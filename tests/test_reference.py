"""The manual's look-up pages are complete, and say what the source does."""

import ast
import importlib
import inspect
import re
import tomllib

import pytest
from pydantic import BaseModel
from running import ROOT

from fourfold.agent import RunOptions
from fourfold.models.providers import PROVIDERS
from fourfold.service import config

MODULES = ["", ".models", ".strategies", ".tools", ".stores", ".testing", ".fleet"]
# Their optional arguments are data, or are for authors of strategies.
NOT_SETTINGS = {
    *("Decision", "Handle", "IndexReport", "ModelError", "ModelRequest", "Outcome", "Passage"),
    *("Release", "Reply", "Result", "RunRecord", "Stop", "Summary", "ToolCall"),
    *("listen", "record", "think", "tool", "transcript"),
}
NOT_VARIABLES = {"AGENT_EXECUTION", "SPAN_AND_EVENT", "SPAN_ONLY"}
SETTINGS = (ROOT / "docs/settings.md").read_text(encoding="utf-8")


def public(module):
    found = importlib.import_module(f"fourfold{module}")
    return {name: getattr(found, name) for name in found.__all__}


def row(label):
    """The settings in a row of the page, each with the default that is shown, or None."""
    cell = re.search(
        rf"^\| {re.escape(label)} \| (`.*?`) \|", SETTINGS.split("## In Python")[1], re.M
    )
    assert cell, f"docs/settings.md needs a row for {label}"
    return {
        name: default or None
        for name, default in re.findall(r"`\**(\w+)(?:[=:] ?(.*?))?`", cell[1])
    }


def shown(default):
    is_name = isinstance(default, str) and 0 < len(default) < 20
    return default if is_name or isinstance(default, int | float) else None


@pytest.mark.parametrize("module", MODULES)
def test_the_reference_lists_every_public_name(module):
    listed = set(re.findall(r"`(\w+)`", (ROOT / "docs/reference.md").read_text()))
    assert set(public(module)) <= listed


@pytest.mark.parametrize(
    "module", [*MODULES, ".evaluation", ".service", ".sse", ".tools.retrieval"]
)
def test_every_argument_is_listed_with_its_default(module):
    for name, made in public(module).items():
        takes_arguments = inspect.isfunction(made.__init__ if inspect.isclass(made) else made)
        is_data = inspect.isclass(made) and issubclass(made, BaseModel)
        if name in NOT_SETTINGS or is_data or not takes_arguments:
            continue
        parameters = inspect.signature(made).parameters.values()
        if any(p.default is not p.empty for p in parameters):
            listed = {k: v and ast.literal_eval(v) for k, v in row(f"`{name}`").items()}
            assert listed == {p.name: shown(p.default) for p in parameters}, name


def test_every_option_of_a_run_is_listed():
    assert row("`agent.run`").keys() == RunOptions.__annotations__.keys()


def test_every_key_of_the_configuration_is_listed_with_its_default():
    sections = {
        "The top level": config.Config,
        "`users`": config.UserEntry,
        "`models`": config.ModelEntry,
        "`embedders`": config.EmbedderEntry,
        "`clusters`": config.ClusterEntry,
        "`tools`": config.ToolsEntry,
        "`tools.files`": config.FilesEntry,
        "`limits`": config.LimitsEntry,
    }
    for label, section in sections.items():
        defaults = {key: shown(field.default) for key, field in section.model_fields.items()}
        assert row(label) == {k: v if v is None else str(v).lower() for k, v in defaults.items()}


def test_every_environment_variable_is_listed():
    names = {name for p in PROVIDERS.values() for name in (p.url_variable, *p.key_variables)}
    for file in ROOT.glob("fourfold/**/*.py"):
        source = re.sub(r"__all__ = \[.*?\]", "", file.read_text(encoding="utf-8"), flags=re.DOTALL)
        names.update(re.findall(r'"([A-Z]+(?:_[A-Z]+)+)"', source))
    assert names - set(re.findall(r"`(\w+)`", SETTINGS)) <= NOT_VARIABLES


def test_every_extra_is_listed():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    table = SETTINGS.partition("| Extra |")[2].partition("\n\n")[0]
    listed = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|.*?\|", table, re.MULTILINE)))
    assert set(listed) == project["optional-dependencies"].keys()


def test_every_page_is_in_the_index_and_the_navigation():
    index, site = (ROOT / "docs/index.md").read_text(), (ROOT / "zensical.toml").read_text()
    for page in ROOT.glob("docs/*.md"):
        assert f'"{page.name}"' in site, f"zensical.toml lacks {page.name}"
        assert f"({page.name})" in index or page.name == "index.md", f"index.md lacks {page.name}"


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
            is_on_site = (page.parent / target).resolve().is_relative_to(ROOT / "docs")
            assert is_on_site or page.parent == ROOT, f"the site has no {target} for {page.name}"
