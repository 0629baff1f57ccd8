import re

from running import ROOT


def test_built_in_strategies_and_actors_stay_out_of_the_runtimes_own_state():
    context = (ROOT / "fourfold/runtime/context.py").read_text()
    own = re.findall(
        r"^    (\w+)[: ]", context.split("the runtime's own.")[1].split("def ")[0], re.M
    )
    names = "|".join([*own, "run", "child", "pose", "stamp", "record"])
    assert "kit" in own
    for folder in ("strategies", "runtime/actors"):
        for file in (ROOT / "fourfold" / folder).rglob("*.py"):
            assert not re.findall(
                rf"\b(?:_?ctx|scope|at|trial)\.(?:{names})\b", file.read_text()
            ), file
