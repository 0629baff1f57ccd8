"""Plans from a model that cannot follow a described format. It writes a short program instead,
which it has seen far more of, and that is read as a plan. The program is never run as Python."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from fourfold.history import ToolSpec
from fourfold.models.local import examples as e
from fourfold.support.values import Json

HOW = (
    "Write a short program for each request, with only those of its tools that it needs. "
    "Never guess a value that a tool can give. helper(task) does a step that needs judgement."
)
HELPER = ToolSpec(
    name="helper",
    description="",
    parameters={"properties": {"task": {}}, "required": ["task"]},
)
"""Stands for a step that is an instruction to a worker."""

EXAMPLES = (
    (
        (e.HOARD, e.WINGSPAN, e.CALCULATOR),
        "Is Grub a rich troll?",
        f"""\
# I need to get Grub's gems with hoard.
gems = hoard(troll="Grub")
# {e.DONE}""",
    ),
    (
        (e.BANNER, e.CASTLE, e.RIDER, e.WINGSPAN),
        "What color is the banner where Ember's rider lives?",
        f"""\
# First, I need to get Ember's rider with rider_of.
rider = rider_of(dragon="Ember")
# Next, I need to get the rider's castle with find_castle.
castle = find_castle(knight=rider)
# Next, I need to get the castle's color with banner.
color = banner(castle=castle)
# {e.DONE}""",
    ),
    (
        (e.RIDER, e.WINGSPAN, e.CALCULATOR),
        "Who rides the smaller dragon, Ash or Frost?",
        f"""\
# First, I need to get Ash's size with wingspan.
ash = wingspan(dragon="Ash")
# Next, I need to get Frost's size with wingspan.
frost = wingspan(dragon="Frost")
# Next, I need to choose between them with helper.
rider = helper(task=f"Ash has {{ash}} and Frost has {{frost}}. Get the rider of the smaller one.")
# {e.DONE}""",
    ),
    (
        (e.BREW, e.POTION, e.BANNER),
        "Brew some Moon Tonic and tell me the cauldron.",
        f"""\
# First, I need to get Moon Tonic's potion_id with find_potion.
potion = find_potion(name="Moon Tonic")
# Next, I need to brew it with brew.
cauldron = brew(potion_id=potion["potion_id"])
# {e.DONE}""",
    ),
    (
        (e.BANNER, e.CASTLE),
        """What color is Sir Bors's banner?

What has happened:
Plan 1:
- castle: find_castle
- color: banner

[plan 1 > step castle] Call: find_castle({"knight":"Sir Bors"})
Result: {"name":"Oakfell","room":"B7"}

[plan 1 > step color] The step failed: the output has no 'castle'""",
        f"""\
# The castle is Oakfell. Next, I need to get the color with banner.
color = banner(castle="Oakfell")
# {e.DONE}""",
    ),
    (
        (e.HOARD, e.WINGSPAN, e.CALCULATOR),
        "How many gems do Mog and Snarl have between them?",
        f"""\
# First, I need to get Mog's gems with hoard.
mog = hoard(troll="Mog")
# Next, I need to get Snarl's gems with hoard.
snarl = hoard(troll="Snarl")
# Next, I need to add them with calculator.
total = calculator(expression=f"{{mog}} + {{snarl}}")
# {e.DONE}""",
    ),
    (
        (e.HOARD, e.POTION, e.CALCULATOR),
        "How many petals go into 6 flasks of Fog Syrup?",
        f"""\
# First, I need to get the petals in one flask with find_potion.
potion = find_potion(name="Fog Syrup")
# Next, I need to multiply them by 6 with calculator.
petals = calculator(expression=f"{{potion['petals']}} * 6")
# {e.DONE}""",
    ),
    (
        (e.DRAGON, e.WINGSPAN, e.CUBITS, e.CALCULATOR),
        "What's the size of Merlin's dragon?",
        f"""\
# First, I need to get Merlin's dragon with dragon_of.
dragon = dragon_of(knight="Merlin")
# Next, I need to get the size with wingspan.
size = wingspan(dragon=dragon)
# {e.DONE}""",
    ),
)

_MOST_STEPS = 12
_GRAMMAR = rf"""
root ::= (comment "\n" name " = " call "\n"){{0,{_MOST_STEPS}}} comment
comment ::= "# " [^\n]{{1,200}}
name ::= [a-zA-Z_] [a-zA-Z0-9_]{{0,40}}
value ::= name ("[" (string | [0-9]+) "]")* | "f"? string | number | list | object
json ::= string | number | list | object | "true" | "false" | "null"
list ::= "[" (json (", " json)*)? "]"
object ::= "{{" (string ": " json (", " string ": " json)*)? "}}"
string ::= "\"" ([^"\\\x00-\x1f] | "\\" ["\\nt])* "\""
number ::= "-"? ("0" | [1-9] [0-9]{{0,18}}) ("." [0-9]{{1,18}})?
"""
_STEP = re.compile(r"^(\w+) = ([^(\n]+)\((.*)\)$", re.MULTILINE)
_VARIABLE = re.compile(r"""([a-zA-Z_]\w*)((?:\[(?:"[^"]*"|'[^']*'|\d+)\])*)""")
_IN_BRACES = re.compile(rf"\{{{_VARIABLE.pattern}\}}")
_CONSTANTS = {
    "True": True,
    "False": False,
    "None": None,
    "true": True,
    "false": False,
    "null": None,
}
_json_at = json.JSONDecoder().raw_decode


def grammar(tools: Sequence[ToolSpec]) -> str:
    """In llama.cpp's notation. Each call names a real tool, and has its required arguments."""
    return f"{_GRAMMAR}call ::= {' | '.join(map(_call, [*tools, HELPER]))}\n"


def _call(tool: ToolSpec) -> str:
    required = tool.parameters.get("required", ())
    keys = {
        key: f"{json.dumps(f'{key}=', ensure_ascii=False)} value"
        for key in tool.parameters.get("properties", ())
    }
    arguments = ' ", " '.join(rule for key, rule in keys.items() if key in required)
    if optional := [rule for key, rule in keys.items() if key not in required]:
        one = f"({' | '.join(optional)})"
        more = f'(", " {one}){{0,{len(optional)}}}'
        arguments = f"{arguments} {more}" if arguments else f"({one} {more})?"
    return f'"{tool.name}(" {arguments} ")"'


def as_plan(program: str, finished: Collection[str], tools: Collection[str]) -> Json:
    """A variable is a step's id. One that is assigned again names a new step from there on."""
    ids, taken, steps = {name: name for name in finished}, set(finished), []
    for variable, action, arguments in _STEP.findall(program):
        params = dict(_arguments(arguments, ids))
        if action not in tools:
            action, params = str(params["task"]), {}
        ids[variable] = variable if variable not in taken else f"{variable}-{len(taken) + 1}"
        taken.add(ids[variable])
        steps.append({"step_id": ids[variable], "action": action, "params": params})
    return {"steps": steps}


def _arguments(text: str, ids: dict[str, str]) -> Iterator[tuple[str, Any]]:
    def reference(found: re.Match[str]) -> str:
        path = "".join("." + key.strip("\"'") for key in re.findall(r"\[(.*?)\]", found[2]))
        return f"${{steps.{ids.get(found[1], found[1])}.output{path}}}"

    while text:
        key, _, text = text.removeprefix(", ").partition("=")
        value: Any
        if text.startswith('f"'):
            template, end = _json_at(text, 1)
            # A dollar sign right before a reference would escape it.
            value = _IN_BRACES.sub(reference, template.replace("${", "$ {"))
        elif found := _VARIABLE.match(text):
            value, end = _CONSTANTS.get(found[0], reference(found)), found.end()
        else:
            value, end = _json_at(text)
        yield key, value
        text = text[end:]
