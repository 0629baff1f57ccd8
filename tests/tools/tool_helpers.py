from fourfold import Agent, Observation, Tool, ToolCall, tool
from fourfold.testing import ScriptedModel


def as_tool(fn):
    return fn if isinstance(fn, Tool) else tool(fn)


async def play(tools, *turns, deps=None, **settings):
    """Run the turns and then an answer. Gives the result and the model."""
    model = ScriptedModel(*turns, "done")
    return await Agent(model, tools=tools, **settings).run("go", deps=deps), model


async def observe(fn, /, **arguments):
    """What comes of one call."""
    made = as_tool(fn)
    result, _ = await play([made], ToolCall(name=made.name, arguments=arguments), deps="DEPS")
    assert result.status == "completed"
    [seen] = result.all(Observation)
    return seen


async def offered(fn):
    """The tool as the model is shown it."""
    _, model = await play([fn])
    return model.requests[0].history.tools.specs[0]


def last_results(request):
    return request.history.messages[-1].results
