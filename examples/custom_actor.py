"""One actor that does all three things: it subscribes, intercepts, and answers a new request.

python examples/custom_actor.py [--model anthropic:claude-opus-5-6]
"""

import argparse
import asyncio

from fourfold import Act, Actor, Agent, Context, Observation, Proceed, Refused, Request, tool
from fourfold.models import Model
from fourfold.testing import ScriptedModel, call


class FindAddress(Request[str]):
    """A new request, answered by a string: a team's address, or "" if there is none."""

    name: str


class Mailroom(Actor):
    """Each method is routed by the type of its first parameter."""

    def __init__(self, directory: dict[str, str]) -> None:
        self.directory = directory

    async def find(self, request: FindAddress) -> str:
        return self.directory.get(request.name.lower(), "")

    async def keep_mail_inside(self, request: Act, proceed: Proceed) -> Observation:
        """Taking a `Proceed` makes it an interceptor, which may refuse or rewrite."""
        if request.call.name == "send_mail":
            arguments = request.call.arguments  # As the model wrote them: not yet validated.
            if arguments.get("to") not in self.directory.values():
                raise Refused("Mail goes only to addresses that find_address gives.")
            request = request.with_arguments(text=f"{arguments.get('text')} (sent by an agent)")
        seen: Observation = await proceed(request)
        return seen

    async def audit(self, event: Observation) -> None:
        """A subscriber has its own mailbox, so it never holds up the run."""
        print(f"audit: {event.call.name} {event.status}: {event.text!r}")


@tool(effect="read")
async def find_address(name: str, ctx: Context) -> str:
    """A team's mail address, by the team's name."""
    return await ctx.ask(FindAddress(name=name)) or "No team has that name."


@tool(effect="write")
async def send_mail(to: str, text: str) -> str:
    """Send a mail."""
    return f"Queued for {to}: {text}"


def scripted() -> Model:
    return ScriptedModel(
        call("send_mail", to="ops@example.net", text="The release is out."),
        call("find_address", name="Ops"),
        call("send_mail", to="ops@example.com", text="The release is out."),
        "I have told Ops.",
    )


async def main(model: Model | str) -> None:
    mailroom = Mailroom({"ops": "ops@example.com"})
    async with Agent(model, tools=[find_address, send_mail], actors=[mailroom]) as agent:
        result = await agent.run("Tell Ops that the release is out.")
    print(f"{result.status}: {result.output}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", help="default: a scripted model, which needs no key")
    asyncio.run(main(parser.parse_args().model or scripted()))
