"""examples/support_desk.py as a process of its own, which is killed in the middle of a turn."""

import asyncio
import json
import re
import sqlite3
import sys
from contextlib import asynccontextmanager, closing

import httpx
from running import ROOT, environment
from serving import events_in

from fourfold.testing import ScriptedServer, Streamed, call

CARD = "4000 1111 2222 3333"


@asynccontextmanager
async def desk(provider, folder):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, ROOT / "examples/support_desk.py", "--port", "0", "--data", folder),
        *("--model", "openai:gpt-6-luna", "--premium-model", "openai:gpt-6"),
        env=environment(provider),
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        log = (await process.stderr.readuntil(b"(Press CTRL+C")).decode()
        url, ana = re.search(r"http://\S+", log)[0], {"x-user": "ana"}
        async with httpx.AsyncClient(
            base_url=url, headers=ana, trust_env=False, timeout=60
        ) as http:
            yield http
    finally:
        process.kill()
        await process.communicate()


def reply(message, *order_ids):
    return json.dumps({"message": message, "order_ids": order_ids})


async def turn(http, path, text):
    return events_in((await http.post(path, json={"text": text})).raise_for_status().text)


def of(events, kind):
    return [event for event in events if event["event"] == kind]


async def test_a_conversation_goes_through_two_agents_two_people_and_a_restart(tmp_path):
    script = (
        reply("You have a sofa.", 9),
        Streamed(reply("You have a lamp and a rug.", 1, 2), gap=0.02),
        call("billing"),
        call("ask_customer", question="Which order?"),
        call("refund", order_id=1, amount=80),
        reply("I guarantee 60 by Friday.", 1),
        call("front"),
        reply("We open at nine."),
        reply("Call 555-0100."),
    )
    kim = {"x-user": "kim"}
    async with ScriptedServer(*script) as provider:
        async with desk(provider, tmp_path) as http:
            [*_, refused] = await turn(http, "/chats/1", "Hello, idiot")
            listed = await turn(http, "/chats/1", "What did I buy?")
            [question] = of(await turn(http, "/chats/1", f"Refund to {CARD}"), "approval")
            run = f"/runs/{question['meta']['run_id']}"
            sent = [
                await http.post(f"{run}/messages", json={"text": text})
                for text in ("Hurry, idiot", f"It came broken. {CARD}")
            ]

        async with desk(provider, tmp_path) as http:
            assert (await http.get(run, headers={"x-user": "bob"})).status_code == 404
            await turn(http, f"{run}/questions/{question['id']}", f"The lamp, on {CARD}")
            [refund] = (await http.get("/refunds", headers=kim)).json()
            less = {"approved": True, "arguments": refund["arguments"] | {"amount": 60}}
            assert (await http.post(refund["path"], json=less)).status_code == 403
            assert (await http.post(refund["path"], json=less, headers=kim)).status_code == 202
            while (refunded := (await http.get(run)).json())["status"] == "running":  # noqa: ASYNC110
                await asyncio.sleep(0.02)
            late = await http.post(f"{run}/messages", json={"text": "Thanks"})
            [*_, back] = await turn(http, "/chats/1", "When do you open?")
            await http.post("/upgrade")
            await turn(http, "/chats/1", "Can I call you?")

    assert refused["reason"] == "refused"
    shown = [event["value"].get("message") for event in of(listed, "partial_output")]
    assert shown[-1] == "You have a lamp and a rug." and len(shown) > 2
    assert "no order [9]" in str(provider.requests[1])
    assert [answer.status_code for answer in (*sent, late)] == [422, 202, 409]
    assert str(provider.requests[4]).count("It came broken. [card]") == 1
    assert refunded == {
        "status": "completed",
        "agent": "billing",
        "reply": {"message": "I expect 60 by Friday.", "order_ids": [1]},
    }
    with closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
        assert shop.execute("SELECT refunded FROM orders").fetchall() == [(60,), (0,), (0,)]
    assert (back["agent"], back["status"]) == ("front", "completed")

    free, premium = provider.requests[-2:]
    assert (free["model"], premium["model"]) == ("gpt-6-luna", "gpt-6")
    assert "free plan" in str(free) and "premium plan" in str(premium)
    assert "priority_line" not in str(free) and "priority_line" in str(premium["tools"])
    assert "guarantee" not in str(premium)
    kept = str([provider.requests, [file.read_bytes() for file in tmp_path.iterdir()]])
    assert CARD not in kept and "idiot" not in kept
