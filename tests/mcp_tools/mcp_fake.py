"""An MCP server of the handshake era that misbehaves on request, over stdio or HTTP."""

import json
import os
import sys
from pathlib import Path

OBJECT = {"type": "object", "properties": {}}
TOOLS = [
    {"name": "look", "inputSchema": OBJECT, "annotations": {"readOnlyHint": True}},
    {"name": "remote_ref", "inputSchema": {**OBJECT, "properties": {"a": {"$ref": "a.json"}}}},
    {"name": "put", "inputSchema": OBJECT, "annotations": {"idempotentHint": True}},
    {"name": "no_schema"},
    {"name": "send", "inputSchema": OBJECT},
]


class DropError(Exception):
    """The call has run, and its reply is lost."""


def calls(log):
    return log.read_text().split() if log.exists() else []


def answer(message, log):
    """The reply to a message, or None. A call's arguments say how it goes."""
    if "id" not in message:
        return None
    method, params = message["method"], message.get("params", {})
    reply = {"jsonrpc": "2.0", "id": message["id"]}
    if method == "initialize":
        result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
        return reply | {"result": result | {"serverInfo": {"name": "fake", "version": "1"}}}
    if method == "tools/list":
        start = int(params.get("cursor", 0))
        more = {"nextCursor": str(start + 2)} if start + 2 < len(TOOLS) else {}
        return reply | {"result": {"tools": TOOLS[start : start + 2], **more}}
    if method != "tools/call":
        return reply | {"error": {"code": -32601, "message": "Method not found"}}
    with log.open("a") as file:
        print(params["name"], file=file)
    arguments = params.get("arguments", {})
    if len(calls(log)) <= arguments.get("drop", 0):
        raise DropError
    if arguments.get("hang"):
        return None
    facts = {"pid": os.getpid(), "meta": params.get("_meta"), "argv": sys.argv[2:]}
    facts |= {"env": dict(os.environ), "cwd": os.getcwd()}
    return reply | arguments.get("reply", {"result": {"content": [], "structuredContent": facts}})


if __name__ == "__main__":
    for line in sys.stdin:
        if reply := answer(json.loads(line), Path(sys.argv[1])):
            print(json.dumps(reply), flush=True)
