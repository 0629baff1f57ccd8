import signal
import socket
from importlib.metadata import version

import pytest
from aiohttp import test_utils, web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from fourfold.testing import Raw, ScriptedServer, Streamed, call

CHAT = ("--model", "openai:gpt-6-luna")
SHOP = '''
import asyncio, os, subprocess, sys, time
from fourfold import Agent, Limits, ToolContext, tool
from fourfold.testing import ScriptedModel, call

print("importing")

def noisy() -> str:
    """Prints."""
    print("from print")
    os.write(1, b"from the descriptor")
    subprocess.run([sys.executable, "-c", "print('from a child')"])
    return "quiet"

@tool(effect="read")
def region(ctx: ToolContext) -> str:
    return ctx.deps["region"]

def stuck() -> None:
    print("inside", file=sys.stderr, flush=True)
    time.sleep(600)

async def blocking() -> None:
    while True:
        print("inside", file=sys.stderr, flush=True)
        time.sleep(0.05)

@tool(approval=True)
def refund() -> str:
    return "refunded"

everything = [noisy, region, stuck, blocking, refund]
deps = {"region": "north"}
agent = Agent(
    ScriptedModel(call("region"), "Own model."),
    instructions="Own instructions.",
    tools=[region],
    limits=Limits(tool_calls=1),
)
'''
TOOLS = ("--tools", "tools:everything")


@pytest.fixture(autouse=True)
def project(tmp_path):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools" / "__init__.py").write_text(SHOP)
    (tmp_path / "broken.py").write_text("x = 1\nraise ValueError('two\\nlines')\n")


@pytest.fixture
def closed_port():
    with socket.socket() as bound:  # Ours, and never listening.
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


def tool_names(request):
    return {tool["function"]["name"] for tool in request["tools"]} - {"read_result"}


async def test_an_anthropic_key_comes_first_and_the_run_is_shown(cli):
    turns = ["I will multiply.", call("calculator", expression="6 * 7")], "It is 42."
    async with ScriptedServer(*turns, thinking=True) as server:
        done = await cli("run", "What is 6 * 7?", server=server)
    choice, *view, usage = done.err.splitlines()
    assert (done.code, done.out) == (0, "It is 42.\n") and "anthropic:claude" in choice
    assert [line.split(None, 1) for line in view] == [
        ["task", "What is 6 * 7?"],
        ["thought", "Let me think."],
        ["model", "I will multiply."],
        ["call", 'calculator(expression="6 * 7")'],
        ["result", "42"],
        ["thought", "Let me think."],
        ["model", "It is 42."],
        ["status", "completed"],
    ]
    assert "2 requests" in usage and "$0." in usage


async def test_a_pipe_gets_the_answer_as_it_is_and_nothing_else(cli):
    answer = "def f():\n\treturn '\x1b[1m 환불'\r\n"
    async with ScriptedServer(["Wait.", call("noisy")], answer) as server:
        args = "run", "Go.", *CHAT, *TOOLS, "--run-id", "r"
        done = await cli(*args, server=server, PYTHONIOENCODING="ascii")
    assert done.out == (await cli("resume", "r")).out == answer
    assert "from a child" in done.err and "\x1b" not in done.err


async def test_the_version(cli):
    assert (await cli("--version")).out == f"fourfold {version('fourfold')}\n"


async def test_a_wait_for_the_provider_is_announced(cli):
    async with ScriptedServer(Raw(503, "Down."), "Done.") as server:
        done = await cli("run", "Go.", *CHAT, "--json", server=server)
    assert done.json["output"] == "Done."
    assert done.err == "The model's provider answered HTTP 503. Trying again in 1 s.\n"


async def test_a_provider_by_name_gets_its_own_key(cli):
    async with ScriptedServer("Done.") as server:
        own = {"XAI_BASE_URL": server.url, "XAI_API_KEY": "xai-key"}
        done = await cli("run", "Go.", "--model", "xai:grok-4.6", server=server, **own)
    assert done.code == 0 and "Done." in done.out and "input" in server.requests[0]
    assert server.headers[0]["authorization"] == "Bearer xai-key"


async def test_an_openai_key_comes_next_and_stdin_and_files_reach_the_model(cli, tmp_path):
    (tmp_path / "notes.txt").write_text("caf\u00e9", encoding="utf-8-sig")
    (tmp_path / "a.PNG").write_bytes(b"image")
    args = "run", "-", "--attach", "notes.txt", "--attach", "a.PNG", "--instructions", "Be brief."
    async with ScriptedServer("Done.") as server:
        done = await cli(*args, stdin=b"From stdin.", server=server, ANTHROPIC_API_KEY="")
    assert done.code == 0 and "openai:" in done.err
    system, user = map(str, server.requests[0]["messages"])
    assert "Be brief." in system
    assert all(part in user for part in ("From stdin.", "caf\u00e9", "image/png;base64,aW1hZ2U="))


async def test_json_is_all_of_stdout_whatever_tools_print(cli):
    async with ScriptedServer(call("noisy"), "Done.") as server:
        done = await cli("run", "Go.", *CHAT, *TOOLS, "--json", server=server)
    assert (done.code, done.json["output"]) == (0, "Done.")
    assert done.json["steps"][0]["observation"] == "quiet"
    assert all(text in done.err for text in ("importing", "print", "descriptor", "a child"))
    assert {"calculator", "noisy"} <= tool_names(server.requests[0])


async def test_an_agent_keeps_its_own_model_and_gets_deps(cli):
    done = await cli("run", "Go.", "--agent", "tools:agent", "--deps", "tools:deps", "--json")
    assert (done.json["output"], done.json["steps"][0]["observation"]) == ("Own model.", "north")


async def test_options_override_only_what_they_name(cli):
    async with ScriptedServer(lambda request: ["So far.", call("region")]) as server:
        args = "--agent", "tools:agent", *CHAT, "--max-steps", "9", "--json"
        done = await cli("run", "Go.", *args, server=server)
    assert (done.code, done.json["reason"]) == (1, "tool_call_limit")
    assert tool_names(server.requests[0]) == {"region"}
    assert "Own instructions." in server.requests[0]["messages"][0]["content"]


async def test_a_limit_and_a_wait_have_their_exit_codes(cli):
    async with ScriptedServer(call("noisy"), "Partly.", call("refund")) as server:
        limited = await cli("run", "Go.", *CHAT, *TOOLS, "--max-steps", "1", server=server)
        waiting = await cli("run", "Go.", *CHAT, *TOOLS, "--no-calculator", server=server)
    assert (limited.code, limited.out) == (1, "") and "stopped (step_limit)" in limited.err
    assert (waiting.code, waiting.out) == (3, "") and "refund() needs a decision" in waiting.err
    assert "calculator" not in tool_names(server.requests[-1])


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--model", "gpt"], "'gpt' is not a model"),
        (["--model", "openai:gpt-6-luna"], "set OPENAI_API_KEY"),
        (["--model", "azure:ours"], "AZURE_OPENAI_ENDPOINT is not set"),
        (["--tools", "tools.py:x"], "is not MODULE:NAME"),
        (["--tools", "absent:x"], "No module named 'absent'"),
        (["--tools", "os:absent"], "no attribute 'absent'"),
        (["--tools", "broken:x"], "broken.py, line 2"),
        (["--tools", "os:sep"], "not a tool"),
        (["--agent", "os:sep"], "not an Agent"),
        (["--embedder", "local"], "--embedder needs --index"),
        (["--attach", "absent.png"], "cannot attach absent.png"),
        ([*CHAT, "--max-steps", "0"], "number above 0"),
        ([*CHAT, "--strategy", "guess"], "no strategy is named 'guess'"),
    ],
)
async def test_a_bad_set_up_is_one_line_and_one_object(cli, args, cause):
    done = await cli("run", "Go.", "--json", *args)
    [line] = done.err.splitlines()
    assert cause in line and cause in done.json["detail"]
    assert (done.code, done.json["status"]) == (1, "failed")


async def test_an_unreachable_server_is_one_line(cli, closed_port):
    done = await cli("run", "Go.", *CHAT, OPENAI_BASE_URL=closed_port)
    [line] = [line for line in done.err.splitlines() if line.startswith("error:")]
    assert done.code == 1 and "connection failed" in line and done.err.endswith(f"{line}\n")


async def test_json_keeps_the_steps_before_an_error(cli):
    async with ScriptedServer(call("calculator", expression="1+1"), Raw(401, "No.")) as server:
        done = await cli("run", "Go.", *CHAT, "--json", server=server)
    assert (done.json["error"], done.json["steps"][0]["observation"]) == ("ModelError", "2")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
async def test_a_signal_cancels_the_run_and_hangs_up(cli, number):
    async with ScriptedServer(Streamed("one two three", fault="stall")) as server:
        process = await cli.start("run", "Go.", *CHAT, server=server)
        await process.stderr.readuntil(b"two")
        process.send_signal(number)
        done = await cli.finish(process)
        await server.hung_up.wait()
    assert done.code == 130 and "status cancelled" in done.err
    run_id = done.err.split()[-1]
    assert done.err.endswith(f"run {run_id}\nTo go on:\n  fourfold resume {run_id}\n")


async def test_ctrl_c_leaves_a_stuck_thread_behind_and_reports_it(cli):
    async with ScriptedServer(call("stuck")) as server:
        process = await cli.start("run", "Go.", *CHAT, *TOOLS, "--json", server=server)
        await process.stderr.readuntil(b"inside\n")
        process.send_signal(signal.SIGINT)
        done = await cli.finish(process)
    assert (done.code, done.json["status"]) == (130, "cancelled")
    assert done.err.splitlines() == ["To go on:", f"  {done.json['next'][0]}"]


async def test_a_second_ctrl_c_ends_a_blocked_loop(cli):
    async with ScriptedServer(call("blocking")) as server:
        process = await cli.start("run", "Go.", *CHAT, *TOOLS, server=server)
        await process.stderr.readuntil(b"inside\n")
        while await process.stderr.readline() and process.returncode is None:
            process.send_signal(signal.SIGINT)
        done = await cli.finish(process)
    assert done.code == -signal.SIGINT


async def test_spans_reach_the_collector_without_content(cli):
    bodies = []

    async def collect(request):
        bodies.append(await request.read())
        return web.Response()

    app = web.Application()
    app.router.add_post("/v1/traces", collect)
    turns = call("calculator", expression="1 + 1"), "Done."
    patient = "from fourfold.cli import tracing\ntracing.FLUSH_SECONDS = 600\nnone = []"
    (cli.folder / "patient.py").write_text(patient)
    async with test_utils.TestServer(app) as collector, ScriptedServer(*turns) as server:
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": str(collector.make_url(""))}
        args = "run", "A private task.", *CHAT, "--tools", "patient:none", "--json"
        done = await cli(*args, server=server, **variables)
    sent = ExportTraceServiceRequest.FromString(b"".join(bodies))
    assert (done.code, done.err) == (0, "")
    assert "execute_tool calculator" in str(sent) and "private" not in str(sent)


async def test_a_silent_collector_does_not_hold_up_the_exit(cli):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "600",
        }
        async with ScriptedServer("Done.") as server:
            done = await cli("run", "Go.", *CHAT, "--json", server=server, **variables)
    [line] = done.err.splitlines()
    assert (done.code, done.json["output"]) == (0, "Done.") and "no answer" in line


async def test_help_loads_no_client_exporter_or_renderer(cli):
    done = await cli("run", "--help", PYTHONPROFILEIMPORTTIME="1")
    loaded = {line.rpartition("|")[2].strip() for line in done.err.splitlines()}
    assert "--model" in done.out and "typer" in loaded
    assert not loaded & {"anthropic", "aiohttp", "httpx", "rich", "opentelemetry.sdk", "structlog"}
