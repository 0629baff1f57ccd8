"""Every route of the app, for every role. Whatever has an owner is ana's."""

import pytest
from fastapi.routing import iter_route_contexts
from serving import service

from fourfold import Agent, tool
from fourfold.service import create_app
from fourfold.testing import ScriptedModel, call

ML = "/_plugins/_ml"
WHO = ("nobody", "bob", "approver", "admin", "superadmin", "ana")
OPEN = (200, 200, 200, 200, 200, 200)
USERS = (401, 200, 200, 200, 200, 200)
ADMINS = (401, 403, 403, 200, 200, 403)
OWNER = (401, 404, 404, 404, 404, 200)
SUPERADMIN = (401, 403, 403, 403, 200, 403)
SUMS = {
    "name": "sums",
    "type": "flow",
    "tools": [{"type": "calculator", "parameters": {"expression": "6 * 7"}}],
}
MESSAGE = {"id": "m", "role": "user", "content": "Hi"}
TURN = {"threadId": "t", "runId": "r", "messages": [MESSAGE], "tools": [], "context": []}
APPROVAL = "/v1/runs/{run_id}/approvals/{approval_id}"

# For each route: the statuses in the order of WHO, and the body to send.
EXPECTED = {
    "GET /health": (OPEN, None),
    "GET /ready": (OPEN, None),
    "GET /openapi.json": (USERS, None),
    "GET /docs": (USERS, None),
    "GET /v1/agents": (USERS, None),
    "POST /v1/agents/{agent_id}/runs": (USERS, {"task": "Hi"}),
    "POST /v1/agents/{agent_id}/ag-ui": (USERS, TURN),
    "GET /v1/runs": (USERS, None),
    "GET /v1/runs/{run_id}": (OWNER, None),
    "GET /v1/runs/{run_id}/events": (OWNER, None),
    "GET /v1/runs/{run_id}/report": (OWNER, None),
    "POST /v1/runs/{run_id}/cancel": (OWNER, None),
    "POST /v1/runs/{run_id}/messages": ((401, 404, 404, 404, 404, 202), {"text": "Hi"}),
    "GET /v1/approvals": (USERS, None),
    f"POST {APPROVAL}/approve": ((401, 404, 200, 404, 404, 403), {}),
    f"POST {APPROVAL}/deny": ((401, 404, 200, 404, 404, 200), {}),
    f"POST {APPROVAL}/settle": (
        (401, 404, 409, 404, 404, 409),
        {"happened": True},
    ),  # It wants consent.
    f"POST {APPROVAL}/answer": ((401, 404, 409, 404, 404, 409), {"result": "Yes"}),
    f"POST {ML}/agents/_register": (ADMINS, SUMS),
    f"GET {ML}/agents/_search": (USERS, None),
    f"POST {ML}/agents/_search": (USERS, {}),
    f"GET {ML}/agents/{{agent_id}}": (USERS, None),
    f"PUT {ML}/agents/{{agent_id}}": (ADMINS, {"name": "new"}),
    f"DELETE {ML}/agents/{{agent_id}}": (ADMINS, None),
    f"POST {ML}/agents/{{agent_id}}/_execute": (USERS, {"parameters": {"question": "Hi"}}),
    f"GET {ML}/tasks/{{task_id}}": (OWNER, None),
    f"POST {ML}/tasks/{{task_id}}/_cancel": (OWNER, None),
    f"GET {ML}/memory": (USERS, None),
    f"GET {ML}/memory/message/{{message_id}}": (OWNER, None),
    f"GET {ML}/memory/{{memory_id}}": (OWNER, None),
    f"GET {ML}/memory/{{memory_id}}/messages": (OWNER, None),
    f"DELETE {ML}/memory/{{memory_id}}": (OWNER, None),
}
WHEN_HIDDEN = {f"{verb} {ML}/agents/{{agent_id}}": SUPERADMIN for verb in ("GET", "PUT", "DELETE")}


@tool(approval=True)
async def pay():
    return "paid"


def test_every_route_has_an_expectation(monkeypatch):
    monkeypatch.setenv("FOURFOLD_TOKEN", "a-token-for-tests-only")
    routes = iter_route_contexts(create_app(store="memory").routes)
    found = {f"{verb} {r.path}" for r in routes for verb in r.methods or ["ANY"] if verb != "HEAD"}
    assert found == EXPECTED.keys()


@pytest.mark.parametrize("registrar", ["admin", "superadmin"])
async def test_every_route_for_every_role(registrar):
    llm = ScriptedModel(lambda request: call("pay") if len(request.history) == 1 else "Done")
    statuses, expected = {}, {}
    async with service(agents=[Agent(llm, name="payer", tools=[pay])]) as s:
        for index, (route, (wanted, body)) in enumerate(EXPECTED.items()):
            start = {"task": "Ana's own", "conversation": f"talk{index}"}
            run = (await s.ana.post("/v1/agents/payer/runs", json=start)).json()
            ids = dict.fromkeys(("run_id", "task_id", "message_id"), run["run_id"])
            ids |= {"memory_id": run["conversation"], "approval_id": run["approvals"][0]["id"]}
            verb, path = route.split()
            expected[route] = WHEN_HIDDEN.get(route, wanted) if registrar != "admin" else wanted
            statuses[route] = ()
            for who in WHO:
                if "{agent_id}" in path:
                    added = await getattr(s, registrar).post(f"{ML}/agents/_register", json=SUMS)
                    ids |= added.json()
                answer = await getattr(s, who).request(verb, path.format(**ids), json=body)
                statuses[route] += (answer.status_code,)
                assert who == "ana" or "Ana's own" not in answer.text, (route, who)
                if answer.is_error and path.startswith(ML):
                    assert answer.json()["status"] == answer.status_code
    assert statuses == expected
