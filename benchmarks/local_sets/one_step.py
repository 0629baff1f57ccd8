"""20 tasks of one tool call."""

from fourfold import tool
from fourfold.tools import calculator
from local_sets import Task


def order_status(order_id: str) -> str:
    """Where a customer's order is."""
    return {"A-7731": "shipped", "ZX204": "cancelled"}[order_id]


def count_letters(word: str) -> int:
    """Count the letters of a word."""
    return len(word)


def local_time(city: str) -> str:
    """The time of day in a city."""
    return {"nairobi": "14:05", "buenos aires": "08:05"}[city.lower()]


def units_in_stock(item: str) -> int:
    """How many units of an item the warehouse has."""
    return {"stapler": 312, "keyboard": 58}[item.lower().removesuffix("s")]


def phone_extension(name: str) -> str:
    """An employee's phone extension."""
    return {"priya nair": "4471", "tomasz": "2093"}[name.lower()]


def to_fahrenheit(celsius: float) -> float:
    """Convert a temperature from Celsius to Fahrenheit."""
    return round(celsius * 9 / 5 + 32, 1)


_ASKED = [
    ("What is 8317 * 649?", calculator, "5397733"),
    ("Calculate 70452 - 18967.", calculator, "51485"),
    ("Please give me the sum of 30918 and 4476.", calculator, "35394"),
    ("15768 divided by 24 is what?", calculator, "657"),
    ("I need the value of 12 * (85 + 46)", calculator, "1572"),
    ("What's the square root of 7569?", calculator, "87"),
    ("Tickets cost 47 dollars. What do 19 tickets cost?", calculator, "893"),
    ("What is 15% of 2840?", calculator, "426"),
    ("Where is my order A-7731?", order_status, "shipped"),
    ("A customer asks about ZX204. Any news?", order_status, "cancelled"),
    ("How many letters are in the word hippopotamus?", count_letters, "12"),
    ('Tell me the length of "refrigeration".', count_letters, "13"),
    ("What time is it in Nairobi?", local_time, "14:05"),
    ("I want to call Buenos Aires. How late is it there?", local_time, "08:05"),
    ("How many staplers do we have in stock?", units_in_stock, "312"),
    ("Check the inventory for keyboard", units_in_stock, "58"),
    ("What is Priya Nair's extension?", phone_extension, "4471"),
    ("Which number do I dial to reach Tomasz?", phone_extension, "2093"),
    ("Convert 37 degrees Celsius to Fahrenheit.", to_fahrenheit, "98.6"),
    ("The oven is at 220 C. What is that in F?", to_fahrenheit, "428"),
]
_ALL = list({id(needed): needed for _, needed, _ in _ASKED}.values())

ONE_TOOL = [Task(text, [needed], tool(needed).name, value) for text, needed, value in _ASKED]
SEVEN_TOOLS = [task._replace(tools=_ALL) for task in ONE_TOOL]
