"""Worked examples for a tiny model. Thoughts and longer examples only make it choose worse."""

from __future__ import annotations

from fourfold.history import (
    AssistantMessage,
    ChatMessage,
    ToolCall,
    ToolResult,
    ToolResults,
    UserMessage,
)

TOOLS = """\
translate(text, language): Translate text into a language.
evaluate(formula): Work out a math formula.
population(country): Number of people in a country.
set_timer(minutes): Start a timer.
flight_status(flight): Status of a flight.
ship(product, count, place): Send goods somewhere."""


def _use(request: str, tool: str, result: str, answer: str, **given: object) -> list[ChatMessage]:
    return [
        UserMessage(text=request),
        AssistantMessage(calls=(ToolCall(name=tool, arguments=given),)),
        ToolResults(results=(ToolResult(call_id="", text=result),)),
        AssistantMessage(text=answer.format(result)),
    ]


# Answers quote their results ("{}"), because a tiny model that paraphrases loses the facts.
TURNS = [
    *_use(
        "A shelf holds 23 books. How many do 9 shelves hold?",
        "evaluate",
        "207",
        "The answer is {}.",
        formula="23 * 9",
    ),
    *_use(
        "What is the population of Narnia?",
        "population",
        "Error: unknown country",
        "I could not do that. {}.",
        country="Narnia",
    ),
    UserMessage(text="Good morning!"),
    AssistantMessage(text="Good morning! How can I help?"),
    *_use("Split 810 into 18 equal parts.", "evaluate", "45", "It is {}.", formula="810 / 18"),
    *_use(
        "Say good night in Spanish",
        "translate",
        "buenas noches",
        "It is {}.",
        text="good night",
        language="Spanish",
    ),
    *_use("How many people live in Peru?", "population", "34352719", "It is {}.", country="Peru"),
    *_use(
        "What is (73 - 8) * 4106?",
        "evaluate",
        "266890",
        "The answer is {}.",
        formula="(73 - 8) * 4106",
    ),
    *_use(
        "Is flight KE902 on time?",
        "flight_status",
        '{"minutes_late": 35, "gate": "B7"}',
        "It is 35 minutes late, gate B7.",
        flight="KE902",
    ),
    *_use(
        "Work out 3 ** 7 - 60 / (2 + 3) for me",
        "evaluate",
        "2175",
        "The answer is {}.",
        formula="3 ** 7 - 60 / (2 + 3)",
    ),
    *_use(
        "Send 4 of the Nimbus lamps to dock_7",
        "ship",
        "Sent, parcel P-6604",
        "{}.",
        product="Nimbus",
        count=4,
        place="dock_7",
    ),
]
