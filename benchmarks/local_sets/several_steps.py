"""20 tasks of two to four tool calls. Each offers all the tools of its domain.

A write keeps no state. Its receipt depends on its arguments, so a wrong write gives a wrong answer.
"""

from zlib import crc32

from fourfold import tool
from fourfold.tools import ToolError, calculator
from local_sets import Task


def _find(table: dict, key: str):
    for name, value in table.items():
        if name.lower() == key.lower().strip():
            return value
    raise ToolError(f"{key!r} was not found")


def _receipt(prefix: str, *arguments: object) -> str:
    return f"{prefix}-{crc32(repr(arguments).lower().encode()) % 9000 + 1000}"


def find_customer(email: str) -> str:
    """The id of the customer with this email address."""
    return _find({"mina@example.com": "C-218", "joel@example.org": "C-574"}, email)


def latest_order(customer_id: str) -> str:
    """The id of a customer's most recent order."""
    return _find({"C-218": "O-9046", "C-574": "O-3312"}, customer_id)


def get_order(order_id: str) -> dict:
    """An order's total in dollars, and its carrier."""
    orders = {"O-9046": (184, "DHL"), "O-3312": (67, "FedEx"), "O-7180": (259, "UPS")}
    total, carrier = _find(orders, order_id)
    return {"total": total, "carrier": carrier}


@tool(effect="write")
def refund(order_id: str, amount: int) -> str:
    """Pay back an amount of dollars for an order."""
    return f"Refund {_receipt('RF', order_id, amount)} was issued."


def manager_of(employee: str) -> str:
    """The name of an employee's manager."""
    return _find({"Dario": "Helen", "Helen": "Kwame", "Yuki": "Ingrid"}, employee)


def office_of(employee: str) -> str:
    """The room in which an employee works."""
    rooms = {"Dario": "2B", "Helen": "5F", "Kwame": "9C", "Yuki": "3D", "Ingrid": "7E"}
    return _find(rooms, employee)


def vacation_days(employee: str) -> int:
    """How many days of vacation an employee has left."""
    return _find({"Dario": 17, "Helen": 6, "Kwame": 21, "Yuki": 26, "Ingrid": 12}, employee)


def host_of(service: str) -> str:
    """The host that a service runs on."""
    return _find({"billing": "node-14", "search": "node-62", "checkout": "node-37"}, service)


def free_disk(host: str) -> int:
    """A host's free disk space in GB."""
    return _find({"node-14": 438, "node-62": 91, "node-37": 265}, host)


@tool(effect="write")
def reboot(host: str) -> str:
    """Reboot a host."""
    return f"Started as job {_receipt('J', host)}."


def search_catalog(title: str) -> dict:
    """Find a book by its title."""
    books = {
        "The Salt Road": {"book_id": "B-771", "author": "Nora Quill", "pages": 412},
        "Winter Orchard": {"book_id": "B-305", "author": "Emeka Obi", "pages": 268},
    }
    return _find(books, title)


def birth_year(author: str) -> int:
    """The year in which an author was born."""
    return _find({"Nora Quill": 1958, "Emeka Obi": 1974}, author)


@tool(effect="write")
def reserve_book(book_id: str) -> str:
    """Put a book on hold."""
    return f"On hold, with pickup code {_receipt('H', book_id)}."


def nightly_rate(hotel: str) -> int:
    """What one night at a hotel costs, in euros."""
    return _find({"Bellavista": 135, "Seehof": 88}, hotel.removeprefix("Hotel "))


def train_fare(origin: str, destination: str) -> int:
    """The price of a train ticket in euros."""
    return _find({"Vienna Graz": 43, "Milan Turin": 29}, f"{origin} {destination}")


def city_of(hotel: str) -> str:
    """The city that a hotel is in."""
    return _find({"Bellavista": "Turin", "Seehof": "Graz"}, hotel.removeprefix("Hotel "))


def field_area(field: str) -> int:
    """The area of a field in hectares."""
    return _find({"Longacre": 46, "Millbrook": 73, "Stonecroft": 28}, field)


def crop_on(field: str) -> str:
    """The crop that grows on a field."""
    return _find({"Longacre": "barley", "Millbrook": "rye", "Stonecroft": "oats"}, field)


def harvest_month(crop: str) -> str:
    """The month in which a crop is harvested."""
    return _find({"barley": "July", "rye": "August", "oats": "September"}, crop)


SHOP = [find_customer, latest_order, get_order, refund, calculator]
STAFF = [manager_of, office_of, vacation_days, calculator]
SERVERS = [host_of, free_disk, reboot, calculator]
LIBRARY = [search_catalog, birth_year, reserve_book, calculator]
TRAVEL = [nightly_rate, train_fare, city_of, calculator]
FARM = [field_area, crop_on, harvest_month, calculator]

SEVERAL_STEPS = [
    Task(
        "What is the id of the latest order of the customer joel@example.org?",
        SHOP,
        "find_customer latest_order",
        "O-3312",
    ),
    Task(
        "Which carrier has the most recent order of mina@example.com?",
        SHOP,
        "find_customer latest_order get_order",
        "DHL",
    ),
    Task(
        "Refund the full total of order O-7180, and give me the refund's number.",
        SHOP,
        "get_order refund",
        _receipt("RF", "O-7180", 259),
    ),
    Task(
        "What do the orders O-9046 and O-7180 come to together?",
        SHOP,
        "get_order get_order calculator",
        "443",
    ),
    Task("In which room does Yuki's manager work?", STAFF, "manager_of office_of", "7E"),
    Task(
        "How many more vacation days does Yuki have left than Dario?",
        STAFF,
        "vacation_days vacation_days calculator",
        "9",
    ),
    Task(
        "Find Dario's manager, then that person's manager, and tell me the room of the latter.",
        STAFF,
        "manager_of manager_of office_of",
        "9C",
    ),
    Task(
        "How much disk space is free on the host of the billing service?",
        SERVERS,
        "host_of free_disk",
        "438",
    ),
    Task(
        "The search service hangs. Reboot its host and report the job id.",
        SERVERS,
        "host_of reboot",
        _receipt("J", "node-62"),
    ),
    Task(
        "Check the free disk of node-37 and node-62, and reboot the one that has less. "
        "What is the job id?",
        SERVERS,
        "free_disk free_disk reboot",
        _receipt("J", "node-62"),
    ),
    Task(
        "When was the author of Winter Orchard born?", LIBRARY, "search_catalog birth_year", "1974"
    ),
    Task(
        "Please put The Salt Road on hold for me. I need the pickup code.",
        LIBRARY,
        "search_catalog reserve_book",
        _receipt("H", "B-771"),
    ),
    Task(
        "I read 4 pages a day. How many days will Winter Orchard take me?",
        LIBRARY,
        "search_catalog calculator",
        "67",
    ),
    Task(
        "How old was the author of The Salt Road in 2011?",
        LIBRARY,
        "search_catalog birth_year calculator",
        "53",
    ),
    Task("What do 13 nights at the Bellavista cost?", TRAVEL, "nightly_rate calculator", "1755"),
    Task(
        "How much is the train from Vienna to the city that the Seehof hotel is in?",
        TRAVEL,
        "city_of train_fare",
        "43",
    ),
    Task(
        "Add up a train ticket from Milan to Turin and one night at the Bellavista.",
        TRAVEL,
        "train_fare nightly_rate calculator",
        "164",
    ),
    Task(
        "In which month do we harvest what grows on Stonecroft?",
        FARM,
        "crop_on harvest_month",
        "September",
    ),
    Task(
        "What is the total area of the fields Longacre, Millbrook and Stonecroft?",
        FARM,
        "field_area field_area field_area calculator",
        "147",
    ),
    Task(
        "Which crop grows on the larger of the fields Longacre and Millbrook?",
        FARM,
        "field_area field_area crop_on",
        "rye",
    ),
]
