"""Worked examples for a model that was never trained to call tools.

A model that wants an example's tool in place of a real one makes a wrong call. So each example
lists its own tools, and they do jobs from a fairy tale.
"""

from __future__ import annotations

from typing import NamedTuple

from fourfold.support.values import Json


class Step(NamedTuple):
    thought: str
    tool: str
    arguments: Json
    result: str


class Example(NamedTuple):
    tools: tuple[str, ...]
    request: str
    steps: tuple[Step, ...]
    thought: str
    answer: str


RIDER = "rider_of(dragon): A dragon's rider."
WINGSPAN = "wingspan(dragon): A dragon's size."
DRAGON = "dragon_of(knight): A knight's dragon."
CUBITS = "to_cubits(size): Convert a size to cubits."
CASTLE = "find_castle(knight): Where a knight lives."
BANNER = "banner(castle): The color of a castle's banner."
POTION = "find_potion(name): Look up a potion."
BREW = "brew(potion_id): Brew a potion."
HOARD = "hoard(troll): How many gems a troll has."
CALCULATOR = "calculator(expression): Evaluate arithmetic."
DONE = "That answers the request."


def _sum(request: str, expression: str, result: str, *others: str) -> Example:
    step = Step(
        "I need to work it out with calculator.", "calculator", {"expression": expression}, result
    )
    return Example(
        (*others, CALCULATOR),
        request,
        (step,),
        f"It is {result}. {DONE}",
        f"The answer is {result}.",
    )


_GREETING = Example(
    (BREW,), "Good morning!", (), "I need no tool.", "Good morning! How can I help?"
)
_LOOK_UP = Example(
    (HOARD, WINGSPAN, CALCULATOR),
    "Is Grub a rich troll?",
    (Step("I need to get Grub's gems with hoard.", "hoard", {"troll": "Grub"}, "693"),),
    f"Grub has 693 gems. {DONE}",
    "Grub has 693 gems.",
)
_WORDED_SUM = _sum("A shelf holds 23 books. How many do 9 shelves hold?", "23 * 9", "207", HOARD)

SEVERAL_STEPS = (
    _GREETING,
    _WORDED_SUM,
    _LOOK_UP,
    Example(
        (BANNER, CASTLE, RIDER, WINGSPAN),
        "What color is the banner where Ember's rider lives?",
        (
            Step(
                "First, I need to get Ember's rider with rider_of.",
                "rider_of",
                {"dragon": "Ember"},
                "Sir Kay",
            ),
            Step(
                "The rider is Sir Kay. Next, I need to get the color with banner.",
                "banner",
                {"castle": "Sir Kay"},
                "Error: not found",
            ),
            Step(
                "Sir Kay is not a castle. First, I need to get the castle with find_castle.",
                "find_castle",
                {"knight": "Sir Kay"},
                "Greymoor",
            ),
            Step(
                "The castle is Greymoor. Next, I need to get the color with banner.",
                "banner",
                {"castle": "Greymoor"},
                "violet",
            ),
        ),
        f"The color is violet. {DONE}",
        "The banner is violet.",
    ),
    Example(
        (RIDER, WINGSPAN, CALCULATOR),
        "Who rides the smaller dragon, Ash or Frost?",
        (
            Step(
                "First, I need to get Ash's size with wingspan.",
                "wingspan",
                {"dragon": "Ash"},
                "64",
            ),
            Step(
                "Ash's size is 64. Next, I need to get Frost's size with wingspan.",
                "wingspan",
                {"dragon": "Frost"},
                "39",
            ),
            Step(
                "39 is less than 64, so Frost is smaller. "
                "Next, I need to get Frost's rider with rider_of.",
                "rider_of",
                {"dragon": "Frost"},
                "Isolde",
            ),
        ),
        f"The rider is Isolde. {DONE}",
        "Isolde rides Frost, the smaller dragon.",
    ),
    Example(
        (HOARD, WINGSPAN, CALCULATOR),
        "How many gems do Mog and Snarl have between them?",
        (
            Step("First, I need to get Mog's gems with hoard.", "hoard", {"troll": "Mog"}, "58"),
            Step(
                "Mog has 58. Next, I need to get Snarl's gems with hoard.",
                "hoard",
                {"troll": "Snarl"},
                "94",
            ),
            Step(
                "Snarl has 94. Next, I need to add them with calculator.",
                "calculator",
                {"expression": "58 + 94"},
                "152",
            ),
        ),
        f"The sum is 152. {DONE}",
        "They have 152 gems.",
    ),
    Example(
        (BREW, POTION, BANNER),
        "Brew some Moon Tonic and tell me the cauldron.",
        (
            Step(
                "First, I need to get Moon Tonic's potion_id with find_potion.",
                "find_potion",
                {"name": "Moon Tonic"},
                '{"herb":"sage","potion_id":"P-58"}',
            ),
            Step(
                "The potion_id is P-58. Next, I need to brew it with brew.",
                "brew",
                {"potion_id": "P-58"},
                "Brewing in W-17",
            ),
        ),
        f"The cauldron is W-17. {DONE}",
        "It is brewing in cauldron W-17.",
    ),
    _sum("Take 418 away from 9035.", "9035 - 418", "8617", WINGSPAN, HOARD, CUBITS),
    Example(
        (DRAGON, WINGSPAN, CUBITS, CALCULATOR),
        "What's the size of Merlin's dragon?",
        (
            Step(
                "First, I need to get Merlin's dragon with dragon_of.",
                "dragon_of",
                {"knight": "Merlin"},
                "Cinder",
            ),
            Step(
                "The dragon is Cinder. Next, I need to get the size with wingspan.",
                "wingspan",
                {"dragon": "Cinder"},
                "47",
            ),
        ),
        f"The size is 47. {DONE}",
        "The size of Cinder is 47.",
    ),
)
