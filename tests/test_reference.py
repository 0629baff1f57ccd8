import importlib
import re

import pytest
from running import ROOT


@pytest.mark.parametrize(
    "module", ["", ".models", ".strategies", ".tools", ".stores", ".testing", ".fleet"]
)
def test_the_reference_lists_every_public_name(module):
    listed = set(re.findall(r"`(\w+)`", (ROOT / "docs/reference.md").read_text()))
    assert set(importlib.import_module(f"fourfold{module}").__all__) <= listed


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
