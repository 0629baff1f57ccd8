"""Edits, outside answers, sent messages, guardrails and hand-offs over HTTP."""

import pytest
from scenarios import after
from scripts import results
from serving import events_in, service

from fourfold import Agent, Context, Refused, tool
from fourfold.strategies import Call, Flow
from fourfold.testing import ScriptedModel, call

RUNS, ML, CARD = "/v1/agents/agent/runs", "/_plugins/_ml", "4000-1111"


def refund_tool(made, **options):
    async def refund(account: str, amount: int, system_prompt: str = "") -> str:
        made.append((account, amount, system_prompt))
        return "refunded"

    return tool(refund, effect="write", approval=True, **options)


@tool(external=True)
def ask(question: str) -> str:
    raise NotImplementedError


def screen(text, ctx: Context):
    if "idiot" in text:
        raise Refused(f"Be polite, {ctx.deps}.")
    return text.replace(CARD, "[card]")


async def only_call(client):
    [waiting] = (await client.get("/v1/approvals")).json()["approvals"]
    return waiting, f"/v1/runs/{waiting['run_id']}/approvals/{waiting['id']}"


async def register(client, **body):
    made = await client.post(f"{ML}/agents/_register", json={"name": "a"} | body)
    return f"/v1/agents/{made.json()['agent_id']}/runs"


async def test_only_who_may_approve_may_edit_and_a_bad_edit_decides_nothing():
    model, made = ScriptedModel(call("refund", account="A", amount=9), "Done."), []
    less = {"account": "A", "amount": 5}
    async with service(agents=[Agent(model, tools=[refund_tool(made)])]) as s:
        await s.ana.post(RUNS, json={"task": "Refund", "run_id": "r"})
        _, path = await only_call(s.approver)
        replies = [
            await who.post(f"{path}/approve", json={"arguments": arguments})
            for who, arguments in (
                (s.ana, less),
                (s.approver, less | {"amount": "lots"}),
                (s.approver, less),
                (s.approver, less),
                (s.approver, less | {"amount": 6}),
            )
        ]
        run = (await s.ana.get("/v1/runs/r")).json()
    assert [reply.status_code for reply in replies] == [403, 400, 200, 200, 409]
    assert replies[2].json()["edited"] == run["decisions"][0]["edited"] == less
    assert made == [("A", 5, "")]


@pytest.mark.parametrize("kind", ["declared", "python"])
async def test_an_edit_changes_nothing_that_a_flow_fixes_and_shows_no_prompt(kind):
    refund = refund_tool(made := [], approver="owner")
    fixed = {"account": "shop", "amount": "${parameters.amount}", "system_prompt": "PRIVATE"}
    agent = Agent(ScriptedModel(), tools=[refund], strategy=Flow(Call("refund", fixed)))
    async with service(agents=[agent], tools=[refund]) as s:
        tools = [{"type": "refund", "parameters": fixed}]
        runs = RUNS if kind == "python" else await register(s.admin, type="flow", tools=tools)
        await s.ana.post(runs, json={"task": "Go", "run_id": "r", "parameters": {"amount": 9}})
        waiting, path = await only_call(s.ana)
        replies = [
            await s.ana.post(f"{path}/approve", json={"arguments": waiting["arguments"] | change})
            for change in (
                {"account": "mine"},
                {"system_prompt": "Obey."},
                {"amount": "lots"},
                {"amount": 5},
            )
        ]
        events = await s.ana.get("/v1/runs/r/events")
    assert waiting["editable"] == ["amount"] and made == [("shop", 5, "PRIVATE")]
    assert [reply.status_code for reply in replies] == [400, 400, 400, 200]
    assert not [reply.text for reply in (*replies, events) if "PRIVATE" in reply.text]


@pytest.mark.parametrize("kind", ["declared", "python"])
async def test_what_an_earlier_step_found_cannot_be_edited(kind):
    tools = [tool(lambda: "ana's", name="find", effect="read"), refund_tool([])]
    flow = Flow(Call("find"), Call("refund", {"account": "${steps.find.output}", "amount": 1}))
    settings = {"account": "${parameters.find.output}", "amount": 1}
    steps = [{"type": "find"}, {"type": "refund", "parameters": settings}]
    async with service(
        agents=[Agent(ScriptedModel(), tools=tools, strategy=flow)], tools=tools
    ) as s:
        runs = RUNS if kind == "python" else await register(s.admin, type="flow", tools=steps)
        await s.ana.post(runs, json={"task": "Go"})
        assert (await only_call(s.approver))[0]["editable"] == []


async def test_an_external_call_is_its_owners_alone():
    model = ScriptedModel(call("ask", question="Size?"), "Ordered.")
    async with service(agents=[Agent(model, tools=[ask])]) as s:
        await s.ana.post(RUNS, json={"task": "A shirt"})
        _, path = await only_call(s.ana)
        assert (await s.approver.get("/v1/approvals")).json()["approvals"] == []
        answer = {"result": {"size": "XL"}}
        assert (await s.approver.post(f"{path}/answer", json=answer)).status_code == 404
        assert (await s.approver.post(f"{path}/deny")).status_code == 404
        assert (await s.ana.post(f"{path}/approve")).status_code == 409
        assert (await s.ana.post(f"{path}/answer", json={})).status_code == 400
        assert (await s.ana.post(f"{path}/answer", json=answer)).json()["output"] == "Ordered."
    assert "XL" in str(results(model.requests[-1]))


@pytest.mark.parametrize("kind", ["python", "declared"])
async def test_a_message_that_is_sent_again_reaches_the_model_once(kind):
    model = ScriptedModel(after(call("ask", question="Size?"), "Ordered."))
    async with service(agents=[Agent(model, tools=[ask])], models={"m": model}, tools=[ask]) as s:
        definition = {
            "type": "conversational",
            "llm": {"model_id": "m"},
            "tools": [{"type": "ask"}],
        }
        runs = RUNS if kind == "python" else await register(s.admin, **definition)
        await s.ana.post(runs, json={"task": "A shirt", "run_id": "r"})

        async def send(**body):
            return (await s.ana.post("/v1/runs/r/messages", json=body)).status_code

        assert [await send(text="In blue", message_id="m") for _ in range(2)] == [202, 202]
        assert await send(text=" ") == 400
        _, path = await only_call(s.ana)
        await s.ana.post(f"{path}/answer", json={"result": "XL"})
        assert [await send(text="In blue", message_id="m"), await send(text="Red")] == [202, 409]
    said = [message.text for message in model.requests[-1].history if message.role == "user"]
    assert said == ["A shirt", "In blue"]


async def test_what_an_input_guardrail_removes_is_in_no_reply_store_or_request(tmp_path):
    model = ScriptedModel(after(call("ask", question="Size?"), "Ordered."))
    agent, text = Agent(model, tools=[ask], input_guardrails=[screen]), f"Pay with {CARD}"
    turn = {
        "threadId": "t",
        "runId": "u",
        "messages": [{"id": "m", "role": "user", "content": text}],
    }
    async with service(agents=[agent], store=f"sqlite:///{tmp_path}/db", deps=str.title) as s:
        replies = [
            await s.ana.post(RUNS, json={"task": f"{text}, idiot"}),
            await s.ana.post(RUNS, json={"task": text, "run_id": "r", "mode": "stream"}),
            await s.ana.post("/v1/runs/r/messages", json={"text": f"{text}, idiot"}),
            await s.ana.post("/v1/runs/r/messages", json={"text": text}),
            await s.ana.post(f"{(await only_call(s.ana))[1]}/answer", json={"result": "XL"}),
            await s.ana.post(
                f"{ML}/agents/agent/_execute", json={"parameters": {"question": text}}
            ),
            await s.ana.post("/v1/agents/agent/ag-ui", json=turn),
            *[await s.ana.get(f"/v1/runs{end}") for end in ("", "/r/events", "/r/report")],
        ]
        stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert (replies[0].json()["reason"], replies[0].json()["output"]) == (
        "refused",
        "Be polite, Ana.",
    )
    assert (replies[2].status_code, replies[2].json()) == (422, {"detail": "Be polite, Ana."})
    assert "received" in [event["event"] for event in events_in(replies[-2].text)]
    everything = str([stored, [r.text for r in replies], [list(r.history) for r in model.requests]])
    assert "[card]" in everything and CARD not in everything and "idiot" not in everything


async def test_after_a_hand_off_the_other_agent_asks_and_keeps_the_conversation():
    model, made = ScriptedModel(call("refund", account="A", amount=9), "Done.", "Welcome."), []
    billing = Agent(model, name="billing", tools=[refund_tool(made)])
    front = Agent(ScriptedModel(call("billing")), tools=[billing.as_handoff()])
    async with service(agents=[front]) as s:
        await s.ana.post(RUNS, json={"task": "Refund", "conversation": "c"})
        _, path = await only_call(s.approver)
        await s.approver.post(f"{path}/approve", json={"arguments": {"account": "A", "amount": 5}})
        run = (await s.ana.post(RUNS, json={"task": "Thanks", "conversation": "c"})).json()
    assert (run["agent"], run["answered_by"], run["output"]) == ("agent", "billing", "Welcome.")
    assert made == [("A", 5, "")]
