import re

from running import ROOT

from fourfold import ToolContext
from fourfold.runtime.boundary.position import Position


def test_built_in_strategies_and_actors_stay_out_of_the_runtimes_own_state():
    own = {*vars(Position), *Position.__annotations__} - {*vars(ToolContext), "tools"}
    names = "|".join([*own, "run", "pose"])
    assert "seat" in own
    for folder in ("strategies", "runtime/actors"):
        for file in (ROOT / "fourfold" / folder).rglob("*.py"):
            assert not re.findall(
                rf"\b(?:_?ctx|scope|at|trial)\.(?:{names})\b", file.read_text()
            ), file
