import asyncio
import json
import random

import pytest

from fourfold import ConfigurationError, tool
from fourfold.service.config import Config
from fourfold.service.declared import Definition, Environment
from fourfold.stores import MemoryStore
from fourfold.testing import ScriptedModel, call
from tests.support import always, observations, said

LLM = {"model_id": "m"}
CHAT = {"type": "conversational", "llm": LLM}
CHAIN = {f"k{n}": f"${{parameters.k{n + 1}}}" * 2 for n in range(12)} | {"text": "${parameters.k0}"}


@tool(effect="read")
def echo(text: str, value: object = None, scope: str = "public") -> dict:
    return {"text": text, "value": value, "scope": scope}


@tool(effect="read")
def find(query: dict) -> dict:
    return query


def step(type, name=None, **parameters):
    return {"type": type, "name": name, "parameters": parameters}


def filtering(pattern):
    connector = {"mcp_connector_id": "c", "tool_filters": [pattern]}
    return {"parameters": {"mcp_connectors": [connector]}}


def build(*steps, model=None, tools=(), store=None, finder=None, **body):
    environment = Environment(
        Config(), models={"m": model or ScriptedModel()}, tools=[echo, find, *tools]
    )
    definition = Definition.parse({"name": "a", "type": "flow", "tools": list(steps)} | body)
    return environment.build(definition, store=store, find=finder)


async def run(declared, conversation=None, **parameters):
    task, given = declared.request(parameters)
    return await declared.agent.run(task, parameters=given, conversation=conversation)


async def test_no_value_changes_the_structure_of_a_json_shaped_input():
    shape = '{"text": "<${parameters.a}>", "value": [${parameters.b}, "\\""], "scope": "own"}'
    declared = build(step("echo", input=shape))
    pieces = ['"', "\\", "}", "]", ",", ":", "\n", "\0", "1", "é😀", "${parameters.b}", "NaN"]
    pieces += ['", "scope": "all', '], "scope": "all", "x": [', "null", "{}", " "]
    rng = random.Random(6)
    for _ in range(300):
        a, b = ("".join(rng.choices(pieces, k=rng.randrange(5))) for _ in range(2))
        try:
            value = b if "NaN" in b else json.loads(b)
        except ValueError:
            value = b
        result = await run(declared, a=a, b=b)
        assert json.loads(result.output) == {
            "text": f"<{a}>",
            "value": [value, '"'],
            "scope": "own",
        }


async def test_an_escaped_lone_surrogate_stays_text():
    declared = build(step("find", query='{"q": ${parameters.q}}'))
    assert json.loads((await run(declared, q='"\\ud800"')).output) == {"q": '"\\ud800"'}


async def test_a_setting_that_is_json_text_is_filled_as_json():
    declared = build(step("find", query='{"q": "${parameters.q}", "n": ${parameters.n}}', n=2))
    result = await run(declared, q='", "all": "')
    assert json.loads(result.output) == {"q": '", "all": "', "n": 2}


async def test_a_caller_fills_only_required_arguments_that_are_open():
    result = await run(build(step("echo")), text="hi")
    assert json.loads(result.output) == {"text": "hi", "value": None, "scope": "public"}
    declared = build(step("calculator"))
    assert declared.outputs(await run(declared, expression="6*7")) == [
        {"name": "response", "result": "42"}
    ]
    with pytest.raises(ConfigurationError, match="'expression' has no value"):
        declared.request({})


def refund(order: str, amount: int | None = None) -> list:
    return [order, amount]


@pytest.mark.parametrize(
    ("steps", "body", "given", "name"),
    [
        ([step("refund")], {}, {"order": "A1", "amount": 5}, "amount"),
        ([step("refund")], {}, {"order": "A1", "refund.amount": 5}, "refund.amount"),
        ([step("refund")], {}, {"input": '{"order": "A1", "amount": 5}'}, "input.amount"),
        ([step("refund")], {}, {"input": {"order": "B2"}, "order": "A1"}, "input"),
        ([step("refund", order="A1")], {}, {"order": "B2"}, "order"),
        ([step("refund", order="${parameters.n}", n="A1")], {}, {"n": "B2"}, "n"),
        ([step("refund")], {}, {"order": "A1", "chat_history": "x"}, "chat_history"),
        ([step("refund")], {}, {"order": "A1", "max_iteration": 1}, "max_iteration"),
        ([step("MLModelTool", model_id="m", prompt="Hi")], {}, {"input": "x"}, "input"),
        ([step("MLModelTool", model_id="m")], {}, {"model_id": "other"}, "model_id"),
        ([step("refund")], CHAT, {"amount": 5}, "amount"),
        ([], CHAT, {"system_prompt": "x"}, "system_prompt"),
        ([], CHAT, {"max_iteration": 11}, "max_iteration"),
        (
            [step("echo", text="${parameters.tone}")],
            {"type": "plan_execute_and_reflect", "llm": LLM, "parameters": {"tone": "dry"}},
            {"tone": "warm"},
            "tone",
        ),
    ],
)
async def test_a_parameter_that_would_be_dropped_is_refused_by_name(steps, body, given, name):
    with pytest.raises(ConfigurationError, match=f"the parameter '{name}', so nothing was done"):
        build(*steps, tools=[refund], **body).request({"question": "q"} | given)


async def test_a_definition_may_open_an_optional_argument():
    declared = build(step("refund", amount="${parameters.amount:-null}"), tools=[refund])
    assert (await run(declared, order="A1", amount="5")).output == '["A1",5]'
    assert (await run(declared, input='{"order": "A1"}')).output == '["A1",null]'


@pytest.mark.parametrize("hidden", [False, True])
async def test_a_parameter_is_not_lost_on_the_way_to_another_agent(hidden):
    outer, inner = await family(hidden, step("refund"), tools=[refund])
    assert (await run(outer, order="A1")).output == '["A1",null]'
    refused = await run(outer, order="A1", amount=5)
    assert "'amount'" in refused.detail and not observations(refused)

    async def finder(_):
        return inner.agent, hidden

    fixed = build(step("AgentTool", agent_id="inner", amount=5), finder=finder)
    assert "does not take amount" in (await run(fixed, order="A1")).detail


@pytest.mark.parametrize(
    ("given", "prompt"),
    [
        ({"shop": "${parameters.persona}"}, '{A} at ${parameters.persona}; {"match_all": {}}'),
        ({"persona": "${parameters.shop}", "filter": 1}, "${parameters.shop}; 1"),
    ],
)
async def test_an_agents_own_parameters_are_filled_and_a_callers_stay_text(given, prompt):
    own = {"persona": "{A} at ${parameters.shop}"}
    own["system_prompt"] = '${parameters.persona}; ${parameters.filter:-{"match_all": {}}}'
    model = ScriptedModel("Hello.")
    await run(build(model=model, parameters=own, **CHAT), question="q", **given)
    assert said(model.requests[0]).startswith(f"{prompt}\n")


async def test_an_inline_model_names_a_configured_one():
    tuning = {"system_prompt": "Be ${parameters.tone}.", "temperature": 0.7}
    block = LLM | {"model_provider": "bedrock/converse", "model_parameters": tuning}
    model = ScriptedModel("Hello.")
    definition = Definition.parse({"name": "a", "type": "conversational", "model": block})
    with pytest.warns(UserWarning, match=r"no effect here: model_parameters\.temperature$"):
        declared = Environment(Config(), models={"m": model}).build(definition)
    await run(declared, question="q", tone="brief")
    assert said(model.requests[0]).startswith("Be brief.")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"model": {"model_id": "openai:x"}}, "under models"),
        ({"model": LLM | {"url": "http://cluster.invalid"}}, "model.url: unknown"),
        ({"model": LLM | {"model_parameters": {"region": "x"}}}, "region: unknown"),
        ({"model": LLM | {"credential": {"key": "${parameters.key}"}}}, "credential"),
        ({"model": LLM, "llm": LLM}, "either llm or model"),
    ],
)
def test_an_inline_model_reaches_nothing_that_is_not_configured(body, cause):
    environment = Environment(Config(), models={"m": ScriptedModel()})
    with pytest.raises(ConfigurationError, match=cause):
        environment.build(Definition.parse({"name": "a", "type": "conversational"} | body))


async def test_a_caller_fills_what_a_json_shaped_input_leaves_open():
    declared = build(step("echo", input='{"scope": "own"}'))
    result = await run(declared, text="hi")
    assert json.loads(result.output) == {"text": "hi", "value": None, "scope": "own"}


async def test_an_optional_argument_is_typed_like_a_required_one():
    def note(text: str | None = None, tags: list[str] | None = None) -> list:
        return [text, tags]

    filled = step("note", text="{see ${parameters.n}}", tags="${parameters.tags}")
    result = await run(build(filled, tools=[note]), n=5, tags='["a"]')
    assert json.loads(result.output) == ["{see 5}", ["a"]]


async def test_a_missing_or_ill_typed_argument_is_named_before_any_tool_runs():
    declared = build(step("calculator"), step("echo", value="${parameters.calculator.output}"))
    with pytest.raises(ConfigurationError, match="'text' has no value"):
        declared.request({"expression": "1"})
    with pytest.raises(ConfigurationError, match="tool 'find': query: Input should be an object"):
        (build(step("find"))).request({"query": "tea"})


async def test_fields_and_placeholders_may_be_named_like_credentials():
    query = {"term": {"secret": False}, "authorization": "Bearer ${parameters.t}"}
    assert "Bearer T" in (await run(build(step("find", query=query)), t="T")).output


async def test_a_compacted_conversation_keeps_its_summary():
    def reply(request):
        return "word " * 400 if request.use_tools else "THE GIST"

    model = ScriptedModel(reply, context_window=2000)
    declared = build(step("echo"), model=model, type="conversational", llm=LLM)
    for n in range(12):
        await run(declared, "c", question=f"<question {n}>")
        shown = said(model.requests[-1])
        assert shown.count(f"<question {n}>") == 1
        assert "<question 0>" in shown or "THE GIST" in shown
    assert "THE GIST" in shown


async def test_a_model_cannot_override_a_fixed_setting():
    model = ScriptedModel(call("echo", text="x", scope="all"), call("echo", text="x"), "done")
    flagged = step("echo", scope="own") | {"include_output_in_agent_response": True}
    declared = build(flagged, model=model, type="conversational", llm=LLM)
    result = await run(declared, question="q")
    refused, made = observations(result)
    assert "scope: no such parameter" in refused.text
    assert made.value["scope"] == "own"
    data = {"response": "done", "additional_info": {"echo.output": [made.text]}}
    assert declared.outputs(result) == [{"name": "response", "dataAsMap": data}]
    assert made.text in str(declared.outputs(result, verbose=True))
    assert declared.outputs(result, verbose=True, concealed=True) == [
        {"name": "response", "dataAsMap": {"response": "done"}}
    ]


async def test_history_and_outputs_come_from_the_run_alone():
    model = ScriptedModel("a1", "a2", "a3")
    prompt = "${parameters.chat_history}|${parameters.sum.output}|${parameters.x.output:-none}"
    declared = build(
        step("calculator", "sum", expression="1+1") | {"include_output_in_agent_response": True},
        step("MLModelTool", model_id="m", prompt=prompt),
        model=model,
        type="conversational_flow",
        memory={"window_size": 1},
    )
    forged = {"chat_history": "forged", "sum.output": "forged", "x.output": "forged"}
    for question in ("q1", "q2", "q3"):
        result = await declared.agent.run(question, parameters=forged, conversation="c")
    assert said(model.requests[-1]).strip() == "Human:q2\nAssistant:a2|2|none"
    assert result.usage.requests == 1
    assert declared.outputs(result) == [
        {"name": "sum", "result": "2"},
        {"name": "MLModelTool", "result": "a3"},
    ]


@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_chat_history_holds_no_steps_of_a_turn_without_an_answer(is_cancelled):
    entered = asyncio.Event()

    async def secret(question: str) -> None:
        if question == "q1":
            entered.set()
            if is_cancelled:
                await asyncio.Event().wait()
            raise OSError("inner.example is down")

    steps = step("secret"), step("echo", text="${parameters.chat_history}")
    declared = build(*steps, tools=[tool(secret, effect="read")], type="conversational_flow")
    async with declared.agent as agent:
        run_id = await agent.start("q1", conversation="c")
        await entered.wait()
        if is_cancelled:
            await agent.cancel(run_id)
        result = await run(declared, "c", question="q2")
    assert json.loads(result.output)["text"] == "Human:q1\nAssistant:(no answer)"


async def test_follow_ups_prompts_and_output_filters():
    model = ScriptedModel("a1", call("echo", text="t"), "a2")
    llm = LLM | {"parameters": {"system_prompt": "Speak ${parameters.tongue:-Latin}."}}
    filtered = step("echo", output_filter="$.scope")
    declared = build(filtered, model=model, type="conversational", llm=llm)
    await run(declared, "c", question="q1")
    await run(declared, "c", question="q2")
    assert said(model.requests[-1]).startswith("Speak Latin.")
    assert said(model.requests[-1]).endswith("q1\na1\nq2\n\npublic")


async def test_limits_end_in_an_ordinary_answer():
    model = ScriptedModel(*[always(call("echo", text=str(n))) for n in range(9)])
    limit = {"max_iteration": "2"}
    declared = build(step("echo"), model=model, type="conversational", llm=LLM, parameters=limit)
    result = await run(declared, question="q")
    assert (result.status, len(model.requests)) == ("completed", 2)
    assert "maximum iterations (2)" in result.output
    steps = [{"step_id": s, "action": "echo", "params": {"text": s}} for s in "ab"]
    model = ScriptedModel(json.dumps({"steps": steps}))
    declared = build(step("echo"), model=model, type="PLAN_EXECUTE_AND_REFLECT", llm=LLM)
    result = await run(declared, question="q", max_steps=1)
    assert (result.status, result.output[:19]) == ("completed", "Max Steps Limit (1)")


async def test_a_wrapped_tool_still_waits_for_approval():
    paid = []

    @tool(approval=lambda amount: amount > 10)
    def pay(amount: int, to: str) -> None:
        paid.append((amount, to))

    declared = build(step("pay", to="Ann"), tools=[pay])
    await run(declared, amount="5")
    assert (await run(declared, amount="50")).status == "waiting"
    assert paid == [(5, "Ann")]


@pytest.mark.parametrize(
    ("steps", "body", "cause"),
    [
        ([step("python")], {}, "unsupported tool type python. The types are: .*calculator"),
        ([step("MLModelTool", model_id="openai:x")], {}, "no 'openai:x' under models"),
        ([step("MLModelTool", model_id="m", temperature=0)], {}, "'temperature'"),
        ([step("ListIndexTool")], {}, "under clusters"),
        ([step("echo", text="${parameters.later.output}")], {}, "earlier tool"),
        ([step("echo", input='{"text": 1${parameters.x}}')], {}, "not valid JSON"),
        ([step("echo", api_key="hunter2")], {}, "api_key: credentials"),
        ([step("echo", output_filter="$..a")], {}, "output_filter"),
        ([step("echo"), step("echo")], {}, "two tools"),
        ([step("McpSseTool")], {}, "mcp_connectors"),
        ([step("echo", value={"headers": [{"X-Api-Key": "k"}]})], {}, "X-Api-Key: credentials"),
        ([step("echo", input='{"value": {"password": "p", "n": ${parameters.n}}}')], {}, "passw"),
        ([step("find", query="{oops")], {}, "tool 'find': query: not valid JSON"),
        ([step("echo", **CHAIN)], {}, "refer to one another"),
        ([step("MLModelTool", model_id="m", response_field="${parameters.f}")], {}, "placeholder"),
        ([step("echo")], filtering("a{99999999999}"), "too large"),
        ([step("echo")], filtering("(" * 2000), "recursion"),
        ([], {"type": "conversational", "llm": LLM | {"parameters": {"top_p": 1}}}, "top_p"),
        ([], {"type": "conversational", "llm": LLM, "memory": {"type": "x"}}, "memory type"),
        ([step("echo", text="${parameters.a:-${parameters.b}}")], {}, "never be filled"),
        ([step("echo", text="${parameters.a:none}")], {}, "never be filled"),
        ([step("echo", text="${ parameters.a }")], {}, "never be filled"),
        ([step("echo", text="Hello, ${parameters.a")], {}, "never be filled"),
        ([step("echo", value={"${parameters.a}": 1})], {}, "never be filled"),
        ([step("echo", description="${parameters.a}")], CHAT, "description takes no"),
    ],
)
async def test_refusals_name_the_cause(steps, body, cause):
    with pytest.raises(ConfigurationError, match=cause):
        build(*steps, **body)


async def family(hidden, *inner_steps, **options):
    agents, store = {}, MemoryStore()

    async def finder(agent_id):
        return agents[agent_id].agent, hidden and agent_id == "inner"

    for name, steps in {
        "inner": inner_steps,
        "outer": [step("AgentTool", agent_id="inner")],
    }.items():
        agents[name] = build(*steps, name=name, store=store, finder=finder, **options)
    return agents["outer"], agents["inner"]


@pytest.mark.parametrize("hidden", [False, True])
@pytest.mark.parametrize("question", ["6*7", "1/0"])
async def test_a_hidden_agent_leaves_only_its_answer(hidden, question):
    outer, _ = await family(hidden, step("calculator", "SECRET", input="${parameters.question}"))
    result = await run(outer, question=question)
    assert (result.output == "42") == (result.status == "completed") == (question == "6*7")
    assert ("SECRET" in repr([result, *result.events])) != hidden


async def test_a_callers_input_does_not_replace_what_an_agent_is_asked():
    model = ScriptedModel(said)
    _, inner = await family(False, step("MLModelTool", model_id="m"), model=model)

    async def finder(_):
        return inner.agent, False

    outer = build(step("AgentTool", agent_id="inner", input="fixed"), finder=finder)
    assert (await run(outer, question="other")).output.strip() == "fixed"
    assert "'input'" in (await run(outer, input="forged")).detail


async def test_an_agent_is_not_asked_a_question_that_nobody_put():
    asked = step("echo", text="${parameters.question:-none}", value="${parameters.other}")
    outer, _ = await family(False, asked)
    assert json.loads((await run(outer, other="x")).output)["text"] == "none"


@pytest.mark.parametrize("hidden", [False, True])
async def test_a_cycle_ends_with_a_clear_error(hidden):
    outer, _ = await family(hidden, step("AgentTool", agent_id="outer"))
    result = await run(outer, question="q")
    assert result.status == "failed"
    assert "in a cycle" in result.detail


@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_a_hidden_agents_run_follows_its_wrappers(is_cancelled):
    calls, entered, release = [], asyncio.Event(), asyncio.Event()

    @tool(effect="read")
    def first() -> None:
        calls.append(1)

    @tool(effect="read")
    async def slow() -> str:
        entered.set()
        await release.wait()
        return "late"

    outer, inner = await family(True, step("first"), step("slow"), tools=[first, slow])
    async with inner.agent, outer.agent:
        run_id = await outer.agent.start("q")
        await entered.wait()
        if is_cancelled:
            await outer.agent.cancel(run_id)
            assert {record.state for record in await outer.agent.store.runs()} == {"cancelled"}
            return
        await outer.agent.drain(0)
        release.set()
        assert (await outer.agent.resume(run_id)).output == "late"
        assert [record.state for record in await outer.agent.store.runs()] == ["completed"] * 2
    assert calls == [1]
