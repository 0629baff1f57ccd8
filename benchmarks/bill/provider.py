"""A simulated Messages API that plays a job, caches prompts by the documented rules, and bills.

POST /JOB/SEED/RUN/v1/messages plays; GET /JOB/SEED/RUN/bill gives the total. A token is four bytes.
"""

from __future__ import annotations

import asyncio
import hashlib
import json
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import jobs
from aiohttp import web

Json = dict[str, Any]
PRICES = {
    "input": 2.0,
    "write": 2.5,
    "read": 0.1,
    "output": 10.0,
}  # Sonnet 5.6, $ a million tokens.
WINDOW, MIN_CACHED, LOOKBACK = 1_000_000, 1024, 20
FIRST_TOKEN_S, TOKENS_A_SECOND = 0.6, 80
ANSWER = "All done."


def dumped(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def unmarked(value: Any) -> Any:
    if isinstance(value, dict):
        return {k: unmarked(v) for k, v in value.items() if k != "cache_control"}
    return [unmarked(v) for v in value] if isinstance(value, list) else value


def blocks(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def referenced(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        if value.get("type") == "tool_reference":
            yield value["tool_name"]
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from referenced(item)


def size(part: Json) -> int:
    return len(dumped(unmarked(part))) // 4


def cleared(parts: list[Json], edit: Json) -> list[Json]:
    """Each time the prompt passes the trigger, all but the latest results are blanked."""
    trigger, keep, least = (
        edit.get(name, {}).get("value", default)
        for name, default in (("trigger", 100_000), ("keep", 3), ("clear_at_least", 0))
    )
    shown, total, standing = list(parts), 0, []
    for index, part in enumerate(parts):
        total += size(part)
        if part.get("type") == "tool_result":
            standing.append(index)
        if total > trigger and part.get("type") == "tool_result":
            blanks = {i: {**parts[i], "content": "[cleared]"} for i in standing[: -keep or None]}
            if (freed := sum(size(parts[i]) - size(blank) for i, blank in blanks.items())) >= least:
                total, standing = total - freed, standing[len(blanks) :]
                for i, blank in blanks.items():
                    shown[i] = blank
    return shown


@dataclass
class Play:
    job: jobs.Job
    steps: list[list[tuple[str, str]]]
    """What is still to say. An empty round is an answer."""
    cache: set[str] = field(default_factory=set)
    tokens: dict[str, int] = field(default_factory=lambda: dict.fromkeys(PRICES, 0))
    requests: int = 0
    largest: int = 0
    owed: list[str] = field(default_factory=list)
    """Results that the next request must show."""
    ids: int = 0

    def charge(self, request: Json) -> Json:
        """Reads the longest cached prefix that a mark reaches, and writes up to the last mark."""
        tools = {t["name"]: t for t in request.get("tools") or ()}
        parts = [t for t in tools.values() if not t.get("defer_loading")]
        parts += blocks(request.get("system"))
        parts += [block for message in request["messages"] for block in blocks(message["content"])]
        for edit in (request.get("context_management") or {}).get("edits", ()):
            if edit["type"].startswith("clear_tool_uses"):
                parts = cleared(parts, edit)
        digest, total, prefixes, marks = hashlib.sha256(), 0, [], []
        for index, part in enumerate(parts):
            text = dumped(unmarked(part)) + "".join(dumped(tools[n]) for n in referenced(part))
            digest.update(text.encode())
            total += len(text) // 4
            prefixes.append((digest.hexdigest(), total))
            if '"cache_control":{' in dumped(part):
                marks.append(index)
        if request.get("cache_control"):
            marks.append(len(parts) - 1)
        if total > WINDOW:
            raise ValueError(f"prompt is too long: {total} tokens > {WINDOW} maximum")
        near = {i for mark in marks for i in range(max(0, mark - LOOKBACK), mark + 1)}
        read = max((prefixes[i][1] for i in near if prefixes[i][0] in self.cache), default=0)
        kept = [prefixes[mark] for mark in marks if prefixes[mark][1] >= MIN_CACHED]
        self.cache.update(key for key, _ in kept)
        written = max([read, *(size for _, size in kept)]) - read
        self.largest = max(self.largest, total)
        return {"input": total - read - written, "write": written, "read": read}

    def use(self, name: str, arguments: Json, kind: str = "tool_use") -> Json:
        self.ids += 1
        prefix = "toolu" if kind == "tool_use" else "srvtoolu"
        return {"type": kind, "id": f"{prefix}_{self.ids:020d}", "name": name, "input": arguments}

    def say(self, request: Json) -> list[Json]:
        tools = {t["name"]: t for t in request.get("tools") or ()}
        if not tools or request.get("tool_choice") == {"type": "none"}:  # Asked for a summary.
            return [{"type": "text", "text": jobs.prose(random.Random(self.requests), 8000)}]
        recent = dumped(request["messages"][-3:])
        if missing := [mark for mark in self.owed if mark not in recent]:
            raise ValueError(f"the model was not shown {missing[0]}")
        self.owed = []
        if not self.steps[0]:
            self.steps.pop(0)
            return [{"type": "text", "text": f"{ANSWER} {jobs.prose(random.Random(0), 400)}"}]
        loaded = set(referenced(request["messages"]))
        others = {n: t for n, t in tools.items() if n not in self.job.tools}
        relay = next((n for n, t in others.items() if {"name", "arguments"} <= keys_of(t)), None)
        said = []
        for name, key in self.steps[0]:
            arguments = {"key": key, "reason": jobs.prose(random.Random(key), 80)}
            if name in loaded or (name in tools and not tools[name].get("defer_loading")):
                said.append(self.use(name, arguments))
            elif relay and self.job.tools[name][:60] in dumped(request["messages"]):
                said.append(self.use(relay, {"name": name, "arguments": arguments}))
            else:
                found, is_native = self.search(name, others)
                if not is_native:
                    return found
                said += [*found, self.use(name, arguments)]
        self.owed = [f"<{name} {key}>" for name, key in self.steps.pop(0)]
        return said

    def search(self, name: str, others: dict[str, Json]) -> tuple[list[Json], bool]:
        """Looks for a tool that is not shown: with the provider's search, or else the client's."""
        query = name.replace("_", " ")
        for title, tool in others.items():
            if tool.get("type", "").startswith("tool_search_tool"):
                use = self.use(title, {"query": query}, "server_tool_use")
                hits = [name, *random.Random(name).sample([*self.job.tools], 4)]
                references = [
                    {"type": "tool_reference", "tool_name": n} for n in dict.fromkeys(hits)
                ]
                content = {"type": "tool_search_tool_search_result", "tool_references": references}
                result = {"type": "tool_search_tool_result", "tool_use_id": use["id"]}
                return [use, {**result, "content": content}], True
        for title, tool in others.items():
            if "search" in title or "find" in title:
                first, schema = next(iter(tool["input_schema"]["properties"].items()))
                value = [query] if schema.get("type") == "array" else query
                return [self.use(title, {first: value})], False
        raise ValueError(f"the model can neither see nor search for {name}")


def keys_of(tool: Json) -> set[str]:
    return set(tool.get("input_schema", {}).get("properties", ()))


def events(message: Json) -> Iterator[tuple[Json, int]]:
    """Each event of the stream, with the tokens that the model writes before it."""
    yield {"type": "message_start", "message": {**message, "content": [], "stop_reason": None}}, 0
    for index, block in enumerate(message["content"]):
        start, delta = block, None
        if block["type"] == "text":
            start, delta = {**block, "text": ""}, {"type": "text_delta", "text": block["text"]}
        elif "input" in block:
            start = {**block, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": dumped(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": start}, 0
        if delta:
            yield (
                {"type": "content_block_delta", "index": index, "delta": delta},
                len(dumped(block)) // 4,
            )
        yield {"type": "content_block_stop", "index": index}, 0
    stop = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": stop, "usage": message["usage"]}, 0
    yield {"type": "message_stop"}, 0


PLAYS: dict[tuple[str, ...], Play] = {}


def play_of(request: web.Request) -> Play:
    key = tuple(request.match_info[part] for part in ("job", "seed", "run"))
    if key not in PLAYS:
        job = jobs.make(key[0], int(key[1]))
        PLAYS[key] = Play(job, [round_ for turn in job.turns for round_ in (*turn, [])])
    return PLAYS[key]


async def messages(request: web.Request) -> web.StreamResponse:
    play, body = play_of(request), await request.json()
    try:
        used = play.charge(body)
        if (requests := play.requests + 1) > 2000:
            raise ValueError("the job does not end")
        content = play.say(body)
    except ValueError as error:
        refusal = {"type": "invalid_request_error", "message": str(error)}
        return web.json_response({"type": "error", "error": refusal}, status=400)
    calls = any(block["type"] == "tool_use" for block in content)
    message: Json = {
        "id": f"msg_{requests:020d}",
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": content,
        "stop_reason": "tool_use" if calls else "end_turn",
        "stop_sequence": None,
    }
    used["output"] = sum(tokens for _, tokens in events({**message, "usage": {}}))
    if searches := sum(block["type"] == "server_tool_use" for block in content):
        again = (
            used["input"] + used["write"] + used["read"]
        )  # The model reads the prompt once more.
        used["read" if used["write"] + used["read"] else "input"] += searches * again
    play.requests = requests
    play.tokens = {kind: play.tokens[kind] + used[kind] for kind in PRICES}
    message["usage"] = {
        "input_tokens": used["input"], "output_tokens": used["output"],
        "cache_read_input_tokens": used["read"], "cache_creation_input_tokens": used["write"],
    }  # fmt: skip
    pace = bool(play.job.seconds)
    await asyncio.sleep(FIRST_TOKEN_S * pace)
    if not body.get("stream"):
        await asyncio.sleep(used["output"] / TOKENS_A_SECOND * pace)
        return web.json_response(message)
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for event, tokens in events(message):
        await asyncio.sleep(tokens / TOKENS_A_SECOND * pace)
        await response.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())
    return response


async def bill(request: web.Request) -> web.Response:
    play = play_of(request)
    dollars = sum(play.tokens[kind] * price for kind, price in PRICES.items()) / 1e6
    return web.json_response({
        "dollars": dollars, "requests": play.requests, "largest": play.largest,
        "finished": not play.steps, **play.tokens,
    })  # fmt: skip


async def main() -> None:
    app = web.Application(client_max_size=2**26)
    app.router.add_post("/{job}/{seed}/{run}/v1/messages", messages)
    app.router.add_get("/{job}/{seed}/{run}/bill", bill)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
