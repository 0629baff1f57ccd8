"""A research agent: it plans its searches of an index, runs them at once, and answers in a table.

python examples/research_agent.py [--model anthropic:claude-opus-5-6] [--folder DIR --task TEXT]

Needs the `rag` extra. The first run downloads the embedding model (480 MB). Without --model the
plan is scripted, the searches are real, and the table quotes the best passage of each.
"""

import argparse
import asyncio
import json
import sys
import tempfile
from pathlib import Path

from fourfold import Agent
from fourfold.models import Model, ModelRequest
from fourfold.testing import ScriptedModel
from fourfold.tools.retrieval import Index

TASK = "What does our handbook say about holidays, business travel and lost equipment?"
HANDBOOK = {
    "leave.md": "Everyone has 28 days of paid vacation a year. Five may be carried over.",
    "expenses.md": "Trains and flights are booked in economy. Hotels are repaid up to 140 euros.",
    "security.md": "Report a stolen or missing laptop to the help desk within one hour.",
    "office.md": "The building opens at seven. Visitors sign in at reception.",
}
QUESTIONS = {
    "Holidays": "How much holiday do I get?",
    "Business travel": "What can I spend on tickets and accommodation?",
    "Lost equipment": "What do I do if I lose my computer?",
}
INSTRUCTIONS = """Research the question in the indexed documents, with one search for each topic.
Answer with a Markdown table that has the columns Topic, Finding and Source. Use only what the
passages say, and write "not found" where they say nothing."""


def scripted() -> Model:
    steps = [
        {"step_id": f"q{n}", "action": "search_documents", "params": {"query": query, "k": 1}}
        for n, query in enumerate(QUESTIONS.values())
    ]

    def table(request: ModelRequest) -> str:
        shown = "\n".join(m.text for m in request.history if m.role == "user")
        # The searches run at once, so their results come in any order.
        results = [shown.split(query)[-1].split("Result: ")[1] for query in QUESTIONS.values()]
        best = [json.JSONDecoder().raw_decode(result)[0][0] for result in results]
        rows = [
            f"| {topic} | {passage['text']} | {passage['source']} |"
            for topic, passage in zip(QUESTIONS, best, strict=True)
        ]
        return "\n".join(["| Topic | Finding | Source |", "| --- | --- | --- |", *rows])

    return ScriptedModel(json.dumps({"steps": steps}), table)


async def main(model: Model | str, task: str, folder: Path, index: Index) -> None:
    report = await index.update(folder)
    for name, reason in report.failed.items():
        print(f"could not read {name!r}: {reason}", file=sys.stderr)
    agent = Agent(
        model,
        name="researcher",
        instructions=INSTRUCTIONS,
        tools=[index.tool()],
        strategy="plan-execute",
    )
    result = await agent.run(task)
    if result.status != "completed":
        sys.exit(f"{result.status}: {result.detail}")
    print(result.output)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", help="default: a scripted model, which needs no key")
    parser.add_argument("--folder", type=Path, help="default: a small staff handbook")
    parser.add_argument("--task", default=TASK)
    args = parser.parse_args()
    if (args.task != TASK or args.folder) and not args.model:
        parser.error("--task and --folder need --model, because the script knows only the default")
    with tempfile.TemporaryDirectory() as scratch:
        for name, text in HANDBOOK.items():
            Path(scratch, name).write_text(text, encoding="utf-8")
        index = Index(Path(scratch, ".index.db"))
        asyncio.run(main(args.model or scripted(), args.task, args.folder or Path(scratch), index))
