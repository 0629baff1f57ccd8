import httpx
import pytest
from support import observations

from fourfold import Agent, tool
from fourfold.testing import ScriptedModel, call


@pytest.mark.parametrize("error", [TimeoutError(), httpx.RemoteProtocolError("cut")])
async def test_respelling_the_arguments_does_not_repeat_a_write_that_was_cut(error):
    made = []

    @tool(effect="write")
    async def pay(n: int, currency: str = "usd"):
        made.append(n)
        raise error

    spellings = [
        {"n": 1},
        {"n": "1"},
        {"n": 1.0},
        {"n": 1, "currency": "usd"},
        {"n": 2},
        {"n": "x"},
    ]
    model = ScriptedModel(*[call("pay", **arguments) for arguments in spellings], "done")
    result = await Agent(model, tools=[pay]).run("go")
    assert made == [1, 2]
    assert [seen.status for seen in observations(result)][:4] == ["unknown", *["refused"] * 3]
    assert [write.outcome for write in result.writes] == ["unknown", "unknown"]
