"""A support desk in one FastAPI service, whose conversations outlive the process.

python examples/support_desk.py --model anthropic:claude-opus-5-6 [--premium-model M] [--port 8000]
curl -N localhost:8000/chats/1 -H 'x-user: ana' --json '{"text": "My lamp came broken."}'

The front desk answers questions and hands refunds to billing, which hands back. Customers answer
the agents' questions, and may write while they work. Staff approve each refund, and may lower it.
"""

import argparse
import re
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from fastapi import Body, Depends, FastAPI, Header, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from fourfold import (
    Agent,
    ConfigurationError,
    ConflictError,
    Limits,
    Refused,
    ToolContext,
    ToolError,
    UnknownRunError,
    Verifier,
    tool,
)
from fourfold.sse import sse_response

STAFF = {"kim"}
SCHEMA = """
CREATE TABLE customers (name TEXT PRIMARY KEY, plan TEXT);
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer TEXT, item TEXT, price INT, refunded INT);
INSERT INTO customers VALUES ('ana', 'free'), ('bob', 'premium');
INSERT INTO orders VALUES (1, 'ana', 'lamp', 80, 0), (2, 'ana', 'rug', 300, 0),
                          (3, 'bob', 'kettle', 40, 0);
"""


@dataclass(frozen=True)
class Customer:
    """A run's `deps`. Instructions, tools and checks all see the shop through it."""

    shop: Path
    name: str

    def execute(self, sql: str, **values: object) -> list[dict[str, Any]]:
        with closing(sqlite3.connect(self.shop)) as db, db:
            db.row_factory = sqlite3.Row
            return [dict(row) for row in db.execute(sql, values | {"name": self.name})]

    def plan(self) -> str | None:
        rows = self.execute("SELECT plan FROM customers WHERE name = :name")
        return rows[0]["plan"] if rows else None

    def orders(self) -> list[dict[str, Any]]:
        return self.execute("SELECT id, item, price, refunded FROM orders WHERE customer = :name")


# Tools


@tool(effect="read")
def list_orders(ctx: ToolContext[Customer]) -> list[dict[str, Any]]:
    """The customer's orders."""
    return ctx.deps.orders()


@tool(effect="read")
def priority_line() -> str:
    """The phone number that premium customers may call."""
    return "555-0100"


@tool(external=True)
def ask_customer(question: str) -> str:
    """Ask the customer, and wait for their reply."""
    raise NotImplementedError


@tool(effect="write", approval=True)
def refund(order_id: int, amount: int, ctx: ToolContext[Customer]) -> str:
    """Refund all or part of an order's price."""
    sql = """UPDATE orders SET refunded = refunded + :amount
             WHERE id = :id AND customer = :name AND :amount BETWEEN 1 AND price - refunded
             RETURNING id"""
    if not ctx.deps.execute(sql, id=order_id, amount=amount):
        raise ToolError("The customer has no such order with that much left to refund.")
    return f"Refunded {amount}."


# What may come in, and what may go out


def no_cards(text: str) -> str:
    return re.sub(r"\b(?:\d[ -]?){12,18}\d\b", "[card]", text)


def no_abuse(text: str) -> None:
    if "idiot" in text.lower():
        raise Refused("We are glad to help if you stay polite.")


def no_promises(text: str) -> str:
    return re.sub(r"(?i)\bguarantee\b", "expect", text)


class Reply(BaseModel):
    message: str
    order_ids: list[int]


def names_own_orders(reply: Reply, ctx: ToolContext[Customer]) -> tuple[bool, str]:
    unknown = set(reply.order_ids) - {order["id"] for order in ctx.deps.orders()}
    return not unknown, f"The customer has no order {sorted(unknown)}."


# Agents


def greeting(customer: Customer) -> str:
    return f"You are a shop's front desk. {customer.name} is on the {customer.plan()} plan."


def create_desk(model: str, folder: Path) -> Agent[Reply, Customer]:
    front = Agent(
        model,
        name="front",
        instructions=greeting,  # Called for every turn, so an upgrade counts at once.
        output_type=Reply,
        deps_type=Customer,
        actors=[Verifier(check=names_own_orders, retries=1)],
        input_guardrails=[no_abuse, no_cards],  # These hold after a hand-off too.
        store=f"sqlite:///{folder / 'runs.db'}",
    )
    billing = front.replace(
        name="billing",
        instructions="You handle a shop's refunds. Hand anything else back to the front desk.",
        tools=[list_orders, ask_customer, refund, front.as_handoff()],
        input_guardrails=[],
        output_guardrails=[no_promises],  # So its replies come whole, while the front's stream.
    )
    to_billing = billing.as_handoff(description="Refunds and charges.")
    return front.replace(tools=[list_orders, ask_customer, priority_line, to_billing])


# The service

Text = Annotated[str, Body(embed=True, max_length=10_000)]


def create_app(model: str, premium_model: str, folder: Path) -> FastAPI:
    desk, shop = create_desk(model, folder), folder / "shop.db"
    if not shop.exists():
        with closing(sqlite3.connect(shop)) as db:
            db.executescript(SCHEMA)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with desk:
            await desk.resume_all(deps=lambda owner: Customer(shop, owner or ""))
            yield

    app = FastAPI(lifespan=lifespan)

    async def refusal(_: Request, error: Exception) -> Response:
        status = next(code for kind, code in statuses.items() if isinstance(error, kind))
        return JSONResponse({"detail": str(error)}, status)

    statuses = {ConfigurationError: 400, UnknownRunError: 404, ConflictError: 409}
    for kind in statuses:
        app.add_exception_handler(kind, refusal)

    # These two believe a header. Put your own sign-in in their place.
    def customer(x_user: Annotated[str, Header()]) -> Customer:
        if (found := Customer(shop, x_user)).plan() is None:
            raise HTTPException(403, "Customers only.")
        return found

    def staff(x_user: Annotated[str, Header()]) -> str:
        if x_user not in STAFF:
            raise HTTPException(403, "Staff only.")
        return x_user

    @app.post("/upgrade", status_code=204)
    def upgrade(me: Annotated[Customer, Depends(customer)]) -> None:
        me.execute("UPDATE customers SET plan = 'premium' WHERE name = :name")

    @app.post("/chats/{chat}")
    def say(chat: str, text: Text, me: Annotated[Customer, Depends(customer)]) -> Response:
        """One turn, as events. Each `partial_output` has the reply so far."""
        is_premium = me.plan() == "premium"
        run = desk.stream(
            text,
            conversation=chat,
            owner=me.name,
            deps=me,
            # The run keeps these three, so whichever process goes on with it needs only the deps.
            model=premium_model if is_premium else model,
            limits=Limits(steps=30 if is_premium else 10),
            tools=[each for each in desk.tools if is_premium or each is not priority_line],
        )
        return sse_response(run)

    @app.post("/runs/{run_id}/messages", status_code=202)
    async def add(run_id: str, text: Text, me: Annotated[Customer, Depends(customer)]) -> None:
        """Write while a turn works or waits. After a 409 it has ended, so start a new one."""
        try:
            await desk.send(run_id, text, owner=me.name, deps=me)
        except Refused as refused:
            raise HTTPException(422, str(refused)) from None

    @app.post("/runs/{run_id}/questions/{question}")
    async def reply(
        run_id: str, question: str, text: Text, me: Annotated[Customer, Depends(customer)]
    ) -> Response:
        """Answer `ask_customer`. Guardrails do not see a tool's result, so it is cleaned here."""
        await desk.answer(run_id, question, no_cards(text), by=me.name, owner=me.name)
        return sse_response(desk.stream(None, run_id=run_id, owner=me.name, deps=me))

    @app.get("/runs/{run_id}")
    async def read(run_id: str, me: Annotated[Customer, Depends(customer)]) -> dict[str, Any]:
        if (result := await desk.result(run_id, owner=me.name)) is None:
            return {"status": "running"}
        answer = result.value if result.status == "completed" else None
        return {"status": result.status, "agent": result.agent, "reply": answer}

    @app.get("/refunds", dependencies=[Depends(staff)])
    async def refunds() -> list[dict[str, Any]]:
        """Those that wait for approval."""
        waiting = []
        for record in await desk.store.runs(states=["waiting"], oldest_first=True):
            _, owner, run_id = record.key
            result = await desk.result(run_id, owner=owner)
            waiting += [
                {"path": f"/refunds/{owner}/{run_id}/{call.id}", "arguments": call.arguments}
                for call in (result.approvals if result else [])
                if call.kind == "approval"
            ]
        return waiting

    @app.post("/refunds/{owner}/{run_id}/{call}", status_code=202)
    async def decide(
        owner: str,
        run_id: str,
        call: str,
        by: Annotated[str, Depends(staff)],
        approved: Annotated[bool, Body()],
        arguments: Annotated[dict[str, Any] | None, Body()] = None,
    ) -> None:
        """Approve, with other arguments if need be, or deny. The turn goes on by itself."""
        if approved:
            await desk.approve(run_id, call, arguments=arguments, by=by, owner=owner)
        else:
            await desk.deny(run_id, call, by=by, owner=owner)
        await desk.start(None, run_id=run_id, owner=owner, deps=Customer(shop, owner))

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", required=True)
    parser.add_argument("--premium-model", help="default: the same model")
    parser.add_argument("--data", type=Path, default=Path(), help="a folder for the two databases")
    parser.add_argument("--port", type=int, default=8000)
    args = parser.parse_args()
    uvicorn.run(create_app(args.model, args.premium_model or args.model, args.data), port=args.port)
