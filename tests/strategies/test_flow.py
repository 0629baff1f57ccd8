import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import observations, said

from fourfold import Agent, ConfigurationError, Verifier, tool
from fourfold.strategies import Call, Flow, Prompt, Reflexion
from fourfold.templates import fill
from fourfold.testing import ScriptedModel


@tool(effect="read")
async def echo(value):
    return value


async def test_one_steps_output_cannot_break_the_next():
    nasty = 'a "quote",\na newline and ${task} ${x} \\g<0>'
    flow = Flow(
        Call("echo", {"value": "${parameters.text}"}, name="one"),
        Call("echo", {"value": {"q": "<${steps.one.output}>", "n": "${parameters.n}"}}, name="two"),
        Prompt("${task}: ${steps.two.output.q} ${parameters.tone:-plainly}"),
    )
    llm = ScriptedModel("done")
    result = await Agent(llm, tools=[echo], strategy=flow).run(
        "Say", parameters={"text": nasty, "n": 3}
    )
    assert observations(result)[1].value == {"q": f"<{nasty}>", "n": 3}
    assert llm.requests[0].history.messages[-1].text == f"Say: <{nasty}> plainly"
    assert result.output == "done"


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text('${}:-ab\\"\n'), st.text('${}:-ab\\"\n'))
def test_values_are_never_expanded(a, b):
    values = {"a": a, "b": b}
    assert fill({"k": ["${a}", "<${a}|${b}>"]}, values.__getitem__) == {"k": [a, f"<{a}|{b}>"]}


async def test_prompts_have_their_own_models_the_conversation_and_the_output_type():
    small, main = ScriptedModel("draft one", "draft two"), ScriptedModel("[1]", "[2]")
    flow = Flow(
        Prompt("Draft ${task}", name="draft", model=small), Prompt("Count ${steps.draft.output}")
    )
    agent = Agent(main, strategy=flow, output_type=list[int])
    await agent.run("apples", conversation="c")
    assert (await agent.run("pears", conversation="c")).output == [2]
    assert "schema" not in said(small.requests[0])
    assert "apples" in said(small.requests[1]) and "Count draft two" in said(main.requests[1])


async def test_a_failed_step_ends_the_flow():
    flow = Flow(Call("echo"), Prompt("never"))
    result = await Agent(ScriptedModel(), tools=[echo], strategy=flow).run("go")
    assert (result.status, result.reason) == ("failed", "tool_failed")


async def test_a_flow_that_cannot_finish_changes_nothing():
    with pytest.raises(ConfigurationError, match="no earlier step"):
        Flow(Prompt("${steps.later.output}"), Prompt("x", name="later"))
    for last, problem in [(Call("gone"), "lacks"), (Prompt("${parameters.x}"), "has no value")]:
        agent = Agent(
            ScriptedModel(), tools=[echo], strategy=Flow(Call("echo", {"value": 1}), last)
        )
        with pytest.raises(ConfigurationError, match=problem) as caught:
            await agent.run("go")
        assert not caught.value.result.steps


async def test_a_later_trial_reuses_the_result_of_a_write():
    made = []
    charge = tool(lambda: made.append(1) or {"id": 7}, name="charge", effect="write")
    flow = Reflexion(Flow(Call("charge"), Prompt("Receipt ${steps.charge.output.id}")))
    llm, check = ScriptedModel("bad", "Be good.", "good"), Verifier(check=lambda a: a == "good")
    result = await Agent(llm, tools=[charge], strategy=flow, actors=[check]).run("go")
    assert (result.output, made) == ("good", [1])
    assert all(text in said(llm.requests[-1]) for text in ("Receipt 7", "Be good."))
