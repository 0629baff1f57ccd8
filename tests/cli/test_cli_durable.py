import asyncio
import importlib.util
import json
import shlex
import signal
import sqlite3
import stat
from contextlib import closing
from functools import partial

import pytest
from databases import database_url
from scenarios import crash_again

from fourfold import Agent
from fourfold.testing import Raw, ScriptedModel, ScriptedServer, Streamed, call

DESK = """
import asyncio, os, sys
from fourfold import Agent, tool
from fourfold.testing import ScriptedModel, call

def log(line):
    with open("ledger.txt", "a") as file:
        print(line, file=file)

@tool(effect="write", approval=True)
async def refund(order: str) -> str:
    log(f"refund {order[:2]}")
    return "refunded"

@tool(effect="write")
async def ship() -> str:
    log("ship")
    print("inside", file=sys.stderr, flush=True)
    await asyncio.sleep(600)

def calling(first):
    return ScriptedModel(lambda request: first if len(request.history) == 1 else "All done.")

tools = [refund, ship]
agent = Agent(calling(call("refund", order="A1")), name="desk", tools=tools)
own = agent.replace(store="sqlite:///own.db")
renamed = agent.replace(name="other")
toolless = agent.replace(tools=[ship])
boss = Agent(calling(call("desk", task="Refund.")), name="boss", tools=[agent.as_tool()])
poor_boss = boss.replace(tools=[toolless.as_tool()])
"""
TOOLS = ("--tools", "desk:tools", "--model", "openai:gpt-6-luna")


@pytest.fixture(autouse=True)
def project(tmp_path):
    (tmp_path / "desk.py").write_text(DESK)
    (tmp_path / "elsewhere").mkdir()


def ledger(cli):
    file = cli.folder / "ledger.txt"
    return file.read_text().splitlines() if file.exists() else []


def setups(cli):
    with closing(sqlite3.connect(cli.data / "setups.sqlite")) as database:
        return database.execute("SELECT count(*) FROM setups").fetchone()[0]


def refusal(done):
    [line] = done.err.splitlines()
    assert done.code == 1
    return line


async def test_the_printed_command_goes_on_from_any_folder(cli):
    async with ScriptedServer(call("refund", order="A1"), "Refunded.") as server:
        args = "run", "Refund A1", "--tools", "desk:tools", "--owner", "ana", "--run-id=-it's  1"
        waiting = await cli(*args, "--json", server=server, ANTHROPIC_API_KEY="")
        yes, no = waiting.json["next"]
        assert (waiting.code, ledger(cli)) == (3, []) and yes in waiting.err
        # There is an Anthropic key now, and the run keeps its model.
        done = await cli(*shlex.split(yes)[1:], server=server, cwd=cli.folder / "elsewhere")
    assert (done.code, done.out) == (0, "Refunded.\n") and "needs a decision" not in done.err
    assert server.requests[0]["model"] == server.requests[1]["model"]
    again, opposite = await asyncio.gather(cli(*shlex.split(yes)[1:]), cli(*shlex.split(no)[1:]))
    assert again.code == 0 and "the other way" in refusal(opposite)
    assert ledger(cli) == ["refund A1"]
    assert not any(stat.S_IMODE(p.stat().st_mode) & 0o077 for p in [cli.data, *cli.data.rglob("*")])
    assert b"desk:tools" not in (cli.data / "runs.db").read_bytes()


async def test_several_calls_are_decided_one_by_one(cli):
    calls = [call("refund", order="A1"), call("refund", order="B2")]
    async with ScriptedServer(calls, "Partly.") as server:
        waiting = await cli("run", "Go.", *TOOLS, "--run-id", "r", "--json", server=server)
        first, second = (approval["id"] for approval in waiting.json["approvals"])
        assert second in refusal(await cli("approve", "r"))
        denied = await cli("approve", "r", first, "--deny", "--reason", "Too old.", "--no-resume")
        assert denied.code == 0 and f"fourfold approve r {second}" in denied.err
        assert (await cli("approve", "r", server=server)).code == 0
    assert ledger(cli) == ["refund B2"] and "Too old." in str(server.requests[1])


async def test_a_terminal_is_asked_with_the_exact_arguments_and_the_default_is_no(cli):
    order = "A1\x1b[2J\u202e\u200b\u00e9" + "x" * 3000 + "end"
    turns = call("refund", order=order), call("refund", order="B2"), "Finished."
    async with ScriptedServer(*turns) as server:
        args = "run", "My task.", *TOOLS, "--store", "memory"
        screen = await cli.at_terminal(*args, server=server, typed_ahead=b"y\n")
        await screen.answer("Allow it?", "\n")
        await screen.answer("Why not?", "Odd order.\n")
        await screen.answer("Allow it?", "maybe\n")
        await screen.answer("Allow it?", "y\n")
        done = await screen.finish()
    assert (done.code, ledger(cli)) == (0, ["refund B2"]) and "\x1b" not in done.out
    assert '"order": "A1\\u001b[2J\\u202e\\u200b\u00e9' + "x" * 3000 + 'end"' in done.out
    assert [done.out.count(text) for text in ("task My task.", "Not run:", "Finished.")] == [
        1,
        1,
        1,
    ]
    assert "Odd order." in str(server.requests[1]) and not cli.data.exists()


async def test_ctrl_c_at_the_question_leaves_it_and_an_agent_keeps_its_database(cli):
    args = "run", "Go.", "--agent", "desk:own", "--run-id", "r"
    screen = await cli.at_terminal(*args, FOURFOLD_STORE="sqlite:///default.db")
    await screen.answer("Allow it?", "")
    screen.process.send_signal(signal.SIGINT)
    left = await screen.finish()
    assert left.code == 3 and "fourfold approve r " in left.out
    screen = await cli.at_terminal("resume", "r", cwd=cli.folder / "elsewhere")
    await screen.answer("Allow it?", "yes\n")
    assert ((await screen.finish()).code, ledger(cli)) == (0, ["refund A1"])
    assert [file.name for file in cli.folder.rglob("*.db")] == ["own.db"]


async def test_ctrl_c_then_resume_goes_on_with_the_same_strategy_and_store(cli):
    turns = call("calculator", expression="6*7"), Streamed("one two three", fault="stall"), "42."
    async with ScriptedServer(*turns, lambda request: '{"passed": true}') as server:
        flags = "--strategy", "reflexion", "--store", "sqlite:///mine.db", "--run-id", "r"
        process = await cli.start("run", "Go.", *TOOLS, *flags, server=server)
        await process.stderr.readuntil(b"two")
        process.send_signal(signal.SIGINT)
        assert (await cli.finish(process)).code == 130
        done = await cli("resume", "r", server=server)
    assert done.code == 0 and "model 42." in done.err and "calculator" not in done.err


async def test_a_repeated_approval_does_not_revive_a_cancelled_run(cli):
    waiting = await cli("run", "Refund.", "--agent", "desk:agent", "--run-id", "r", "--json")
    approval = json.loads(waiting.out)["approvals"][0]["id"]
    await cli("approve", "r", approval, "--no-resume")
    await cli("cancel", "r")
    assert ((await cli("approve", "r", approval)).code, ledger(cli)) == (130, [])


async def test_cancel_reaches_a_run_whose_caller_left(cli):
    thinking, store = asyncio.Event(), f"sqlite:///{cli.folder}/own.db"

    async def stall(_):
        thinking.set()
        await asyncio.Event().wait()

    agent = Agent(ScriptedModel(stall), store=store)
    async with agent.stream("Go.", run_id="r"):
        await thinking.wait()
    assert (await cli("cancel", "r", "--store", store)).code == 0
    assert (await agent.result("r")).reason == "cancelled"


async def test_a_run_goes_on_with_the_files_that_it_began_with(cli):
    write = call("write_file", path="a.txt", content="saved")
    async with ScriptedServer(Raw(400, "No."), write, "Saved.") as server:
        await cli("run", "Go.", "--files", ".", "--write", "--run-id", "r", server=server)
        done = await cli("resume", "r", server=server, cwd=cli.folder / "elsewhere")
    assert (done.code, list(cli.folder.rglob("a.txt"))) == (0, [cli.folder / "a.txt"])


async def test_a_write_cut_off_by_sigkill_is_not_repeated(cli):
    async with ScriptedServer(call("ship"), "Shipped.") as server:
        process = await cli.start("run", "Go.", *TOOLS, "--run-id", "r", server=server)
        await process.stderr.readuntil(b"inside\n")
        assert "is working on" in refusal(await cli("delete", "r"))
        process.kill()
        await process.wait()
        shown = await cli("show", "r", "--json")
        assert (shown.json["status"], shown.json["next"]) == ("interrupted", ["fourfold resume r"])
        screen = await cli.at_terminal("resume", "r", server=server)
        await screen.answer("Did it happen?", "\n")
        assert (await screen.finish()).code == 3
        assert "--happened" in refusal(await cli("approve", "r"))
        done = await cli("approve", "r", "--happened", "--json", server=server)
    assert (done.code, done.json["output"], ledger(cli)) == (0, "Shipped.", ["ship"])


async def test_a_librarys_run_is_shown_and_only_a_fitting_agent_goes_on_with_it(cli):
    spec = importlib.util.spec_from_file_location("desk", cli.folder / "desk.py")
    spec.loader.exec_module(desk := importlib.util.module_from_spec(spec))
    url = f"sqlite:///{cli.folder}/theirs.db"
    agent = desk.agent.replace(store=url)
    before = await agent.run("Refund A1", run_id="r", owner="ana")
    shown, *refused = await asyncio.gather(
        cli("show", "r", "--store", url, cwd=cli.folder / "elsewhere"),
        cli("approve", "r", "--store", url),
        cli("approve", "r", "--store", url, "--agent", "desk:renamed"),
        cli("approve", "r", "--store", url, "--agent", "desk:toolless"),
        cli("resume", "r", "--store", url, "--agent", "desk:agent", "--strategy", "plan-execute"),
    )
    assert '"order": "A1"' in shown.out and f"--store {url} --agent MODULE:NAME" in shown.out
    causes = "--agent MODULE:NAME", "named 'desk'", "tool 'refund'", "strategy 'react'"
    for cause, done in zip(causes, refused, strict=True):
        assert cause in refusal(done)
    assert (await agent.result("r", owner="ana")).events == before.events
    done = await cli("approve", "r", "--agent", "desk:agent", FOURFOLD_STORE=url)
    assert (done.code, ledger(cli)) == (0, ["refund A1"])


async def test_a_sub_agents_call_holds_up_its_conversation_until_it_is_approved(cli):
    args = "run", "Go.", "--agent", "desk:boss", "--conversation", "c"
    assert (await cli(*args, "--run-id", "r")).code == 3
    assert "waits for a person" in refusal(await cli(*args, "--json"))
    assert setups(cli) == 1
    assert "tool 'refund'" in refusal(await cli("approve", "r", "--agent", "desk:poor_boss"))
    assert ((await cli("approve", "r")).code, ledger(cli)) == (0, ["refund A1"])


async def test_a_conversation_carries_on_and_goes_with_its_setups(cli):
    async with ScriptedServer("Hello, Ana.", "Ana.") as server:
        for task in ("I am Ana.", "Who am I?"):
            await cli("run", task, *TOOLS, "--conversation", "c", server=server)
    assert "Hello, Ana." in str(server.requests[1]) and setups(cli) == 2
    [latest] = (await cli("runs", "--conversations", "--json")).json["runs"]
    assert (latest["conversation"], latest["task"]) == ("c", "Who am I?")
    assert (await cli("delete", latest["run_id"])).out == "Deleted 1 run.\n"
    assert (await cli("prune", "--older-than", "0s", "--json")).json == {"deleted": 1}
    assert setups(cli) == 0


async def test_a_follow_up_stays_with_its_model_and_its_server(cli):
    turn = "run", "Go.", "--conversation", "c"
    async with ScriptedServer(lambda request: "Noted.") as server:
        await cli(*turn, "--model", "openai:private", server=server)
        stayed = await cli(*turn, server=server)  # There is an Anthropic key too.
        async with ScriptedServer() as other:
            assert "give --model to move there" in refusal(await cli(*turn, server=other))
        await cli(*turn, "--model", "openai:named", server=server)
        await cli(*turn, server=server)
    assert [request["model"] for request in server.requests] == ["private"] * 2 + ["named"] * 2
    assert "Using openai:private" in stayed.err and not other.requests


async def test_a_repeated_run_id_stays_with_its_model(cli):
    async with ScriptedServer(Raw(400, "No."), "Done.") as server:
        await cli("run", "Go.", "--run-id", "r", "--model", "openai:private", server=server)
        await cli("run", "Go.", "--run-id", "r", server=server)
    assert [request["model"] for request in server.requests] == ["private"] * 2


async def test_a_conversation_that_began_in_code_needs_its_model_named(cli):
    url = f"sqlite:///{cli.folder}/theirs.db"
    await Agent(ScriptedModel("Noted."), store=url).run("A secret.", conversation="c")
    assert "give --model" in refusal(await cli("run", "Go.", "--conversation", "c", "--store", url))


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_a_run_is_found_by_the_beginning_of_its_id(cli, kind):
    first, second = "5d41402abc4b2a76b9719d91", "5d41ffffa0760186574b0282"
    with database_url(kind, cli.folder) as url:
        agent = Agent(ScriptedModel(lambda request: "Done."), store=url)
        for run_id in (first, second, "job-1", "job-10"):
            await agent.run("Go.", run_id=run_id)
        command = partial(cli, FOURFOLD_STORE=url)
        ambiguous, wild, whole = await asyncio.gather(
            command("delete", "5d41"), command("show", "5%"), command("delete", "job-1")
        )
        assert first in refusal(ambiguous) and second in ambiguous.err
        assert "there is no run" in refusal(wild) and whole.code == 0
        again, shown, _ = await asyncio.gather(
            command("delete", "job-1"), command("show", "job", "--json"), command("delete", "5d414")
        )
        assert "give the whole id" in refusal(again) and shown.json["run_id"] == "job-10"
        assert [record.key.run_id for record in await agent.store.runs()] == ["job-10", second]


async def test_a_beginning_reaches_a_run_in_an_agents_own_database(cli):
    run_id = (await cli("run", "Go.", "--agent", "desk:own", "--json")).json["run_id"]
    done = await cli("approve", run_id[:6], cwd=cli.folder / "elsewhere", LOGNAME="kim")
    assert "by kim" in (await cli("show", run_id[:6])).out
    assert (done.out, ledger(cli)) == ("All done.\n", ["refund A1"])


async def test_listing_and_deleting_across_names_and_owners(cli):
    url = f"sqlite:///{cli.data}/runs.db"
    for name, owner in (("a", None), ("a", "ana"), ("b", "bo")):
        agent = Agent(ScriptedModel(f"For {owner}."), name=name, store=url)
        await agent.run("Two\nlines \x1b[2J", run_id="same", owner=owner, conversation="c")
    table, some, ambiguous, shown, talk, young = await asyncio.gather(
        cli("runs"),
        cli("runs", "--name", "a", "--state", "completed", "--limit", "1", "--json"),
        cli("show", "same"),
        cli("show", "same", "--owner", ""),
        cli("delete", "--conversation", "c"),
        cli("prune", "--older-than", "1h"),
    )
    rows = table.out.splitlines()[1:]
    assert [row.split()[4:6] for row in rows] == [["b", "bo"], ["a", "ana"], ["a", "c"]]
    assert all(row.endswith(r"Two lines \x1b[2J") for row in rows)
    assert ([run["owner"] for run in some.json["runs"]], some.json["more"]) == (["ana"], True)
    assert "--name 'b' --owner 'bo'" in refusal(ambiguous) and "ambiguous" in refusal(talk)
    assert "For None." in shown.out and young.out == "Deleted 0 runs.\n"
    assert (await cli("delete", "--conversation", "c", "--name", "b")).out == "Deleted 1 run.\n"


async def test_mistakes_are_one_line_and_create_nothing(cli):
    mistakes = {
        "no run 'r'": ("resume", "r"),
        "no database at": ("show", "r", "--store", "sqlite:///typo/runs.db"),
        "not an age": ("prune", "--older-than", "30"),
        "no state is": ("runs", "--state", "done"),
    }
    empty, *done = await asyncio.gather(cli("runs"), *[cli(*args) for args in mistakes.values()])
    for cause, each in zip(mistakes, done, strict=True):
        assert cause in refusal(each)
    assert (empty.code, empty.err) == (0, "No runs.\n")
    assert not cli.data.exists() and not (cli.folder / "typo").exists()


async def test_cancel_frees_a_conversation_on_postgres(cli):
    with database_url("postgres", cli.folder) as url:
        args = "run", "Go.", "--agent", "desk:agent", "--conversation", "c", "--store", url
        waiting = await cli(*args, "--run-id", "r")
        assert waiting.code == 3 and "--store URL" in waiting.err
        wrong = await cli("cancel", "r", "--agent", "desk:renamed", "--store", url)
        assert "named 'desk'" in refusal(wrong)
        done = await cli("cancel", "r", "--json", FOURFOLD_STORE=url, cwd=cli.folder / "elsewhere")
        assert (done.code, done.json["status"], done.json["approvals"]) == (0, "cancelled", [])
        assert (await cli(*args, "--run-id", "next")).code == 0
        assert "had ended (completed)" in refusal(await cli("cancel", "next", "--store", url))
        pruned = await cli("prune", "--older-than", "0s", "--json", "--store", url)
    assert (pruned.json, setups(cli), ledger(cli)) == ({"deleted": 2}, 0, [])


async def test_cancel_stops_the_process_that_has_the_run(cli):
    async with ScriptedServer(call("ship")) as server:
        process = await cli.start("run", "Go.", *TOOLS, "--run-id", "r", server=server)
        await process.stderr.readuntil(b"inside")
        (cli.folder / "desk.py").unlink()  # None of its code is needed.
        done = await cli("cancel", "r")
        assert (done.code, done.out) == (0, "Cancelled run 'r'.\n")
        assert (await cli.finish(process)).code == 130


async def test_a_declared_agent_goes_on_from_another_folder(cli):
    (cli.folder / "flow.json").write_text(
        '{"name": "refunds", "type": "flow", '
        '"tools": [{"type": "refund", "parameters": {"order": "${parameters.order}"}}]}'
    )
    (cli.folder / "config.json").write_text('{"tools": {"imports": ["desk:refund"]}}')
    flags = "--agent", "flow.json", "--config", "config.json", "--param", "order=A1"
    assert (await cli("run", "Go.", *flags, "--run-id", "r")).code == 3
    assert (await cli("approve", "r", "--no-resume")).code == 0
    done = await cli("resume", "r", cwd=cli.folder / "elsewhere")
    assert (done.code, ledger(cli)) == (0, ["refund A1"]), done.err


async def test_help_imports_nothing_that_only_a_command_needs(cli):
    done = await cli("--help", PYTHONPROFILEIMPORTTIME="1")
    imported = {line.split()[-1] for line in done.err.splitlines()}
    assert "fourfold.cli.resume" in imported
    assert not imported & {"fourfold.service", "fourfold.evaluation", "rich", "aiohttp"}


async def test_resume_revives_a_run_that_was_set_aside(cli):
    store = f"sqlite:///{cli.folder}/runs.db"
    agent = Agent(ScriptedModel(), store=store)
    await crash_again(agent, "r", times=5)
    with pytest.raises(Exception, match="set aside"):
        await agent.resume("r")
    async with ScriptedServer("Mended.") as server:
        done = await cli(
            "resume", "r", "--store", store, "--model", "openai:gpt-6-luna", server=server
        )
    assert done.code == 0 and "Mended." in done.out, done
