"""An order desk on SQLite. Tools get the database through `deps`, and each write is read back.

python examples/order_desk.py [--model anthropic:claude-opus-5-6] [--task TEXT]

One write goes wrong on purpose. A trigger ignores changes to packed orders without an error, as
old schemas do, so the tool reports success and only its `verify` finds out.
"""

import argparse
import asyncio
import sqlite3
import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fourfold import Agent, ToolContext, ToolError, tool
from fourfold.models import Model
from fourfold.testing import ScriptedModel, call

TASK = "Cancel order 1, and send order 2 to 9 Harbour Road."
SCHEMA = """
CREATE TABLE orders (id INTEGER PRIMARY KEY, item TEXT, status TEXT, address TEXT);
INSERT INTO orders VALUES (1, 'kettle', 'open', '4 Mill Lane'),
                          (2, 'lamp', 'packed', '4 Mill Lane'),
                          (3, 'rug', 'shipped', '4 Mill Lane');
CREATE TRIGGER packed_is_frozen BEFORE UPDATE ON orders WHEN old.status = 'packed'
BEGIN SELECT RAISE(IGNORE); END;
"""


@dataclass(frozen=True)
class Shop:
    path: Path

    def execute(self, sql: str, *values: object) -> list[dict[str, Any]]:
        # A connection for each call, because sync tools run in threads.
        with closing(sqlite3.connect(self.path)) as db, db:
            db.row_factory = sqlite3.Row
            return [dict(row) for row in db.execute(sql, values)]

    def order(self, order_id: int) -> dict[str, Any]:
        if rows := self.execute("SELECT * FROM orders WHERE id = ?", order_id):
            return rows[0]
        raise ToolError(f"There is no order {order_id}.")

    def require_unshipped(self, order_id: int) -> None:
        if self.order(order_id)["status"] == "shipped":
            raise ToolError(f"Order {order_id} has been shipped, and cannot be changed.")


@tool(effect="read")
def get_order(order_id: int, ctx: ToolContext[Shop]) -> dict[str, Any]:
    """An order's item, status and delivery address."""
    return ctx.deps.order(order_id)


def is_cancelled(order_id: int, ctx: ToolContext[Shop]) -> bool:
    return bool(ctx.deps.order(order_id)["status"] == "cancelled")


@tool(effect="write", verify=is_cancelled)
def cancel_order(order_id: int, ctx: ToolContext[Shop]) -> str:
    """Cancel an order that has not been shipped."""
    ctx.deps.require_unshipped(order_id)
    ctx.deps.execute("UPDATE orders SET status = 'cancelled' WHERE id = ?", order_id)
    return f"Order {order_id} is cancelled."


def has_address(order_id: int, address: str, ctx: ToolContext[Shop]) -> tuple[bool, str]:
    stored = ctx.deps.order(order_id)["address"]
    return stored == address, f"the order's address is {stored}"


@tool(effect="idempotent", verify=has_address)
def change_address(order_id: int, address: str, ctx: ToolContext[Shop]) -> str:
    """Change the delivery address of an order that has not been shipped."""
    ctx.deps.require_unshipped(order_id)
    ctx.deps.execute("UPDATE orders SET address = ? WHERE id = ?", address, order_id)
    return f"Order {order_id} now goes to {address}."


def scripted() -> Model:
    return ScriptedModel(
        [call("get_order", order_id=1), call("get_order", order_id=2)],
        call("cancel_order", order_id=1),
        call("change_address", order_id=2, address="9 Harbour Road"),
        "Order 1 is cancelled. Order 2 is already packed, and its address did not change.",
    )


async def main(model: Model | str, task: str, shop: Shop) -> None:
    agent = Agent(
        model,
        name="order-desk",
        instructions="You work at a shop's order desk. Say plainly what you could not do.",
        tools=[get_order, cancel_order, change_address],
        deps_type=Shop,
    )
    result = await agent.run(task, deps=shop)
    print(f"{result.status}: {result.output}")
    for write in result.writes:
        print(f"{write.tool}: {write.verification}")
    print(*shop.execute("SELECT * FROM orders"), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", help="default: a scripted model, which needs no key")
    parser.add_argument("--task", default=TASK)
    args = parser.parse_args()
    if args.task != TASK and not args.model:
        parser.error("--task needs --model, because the script knows only the default task")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "shop.db")
        with closing(sqlite3.connect(path)) as db:
            db.executescript(SCHEMA)
        asyncio.run(main(args.model or scripted(), args.task, Shop(path)))
