"""Which tools a coached model is shown."""

from fourfold.history import History, ToolResult, ToolResults, ToolSpec, ToolSpecs, UserMessage
from fourfold.models.local.coach import offered
from fourfold.runtime.turns.paging import read_result

TOOLS = ToolSpecs(
    ToolSpec(name=name, description=description, parameters={"type": "object"})
    for name, description in [
        ("forecast", "The weather in a city."),
        ("share_price", "What a share costs."),
        (read_result.name, read_result.description),
    ]
)


def names(task, result=None, *, tiny=True):
    history = History([UserMessage(text=task)], tools=TOOLS)
    if result:
        history.append(ToolResults(results=(ToolResult(call_id="1", text=result),)))
    return [tool.name for tool in offered(history, tiny=tiny)]


def test_a_tiny_model_starts_with_the_tools_that_share_words_with_the_task():
    assert names("What is the weather like?") == ["forecast"]
    assert names("Prices, please") == ["share_price"]


def test_every_tool_is_shown_otherwise():
    both = ["forecast", "share_price"]
    assert names("Anything new?") == both
    assert names("What is the weather like?", tiny=False) == both
    assert names("What is the weather like?", "Sunny") == both


def test_the_pager_appears_once_a_result_names_it():
    assert read_result.name in names("Weather?", f"Sun... For more, call {read_result.name}(...)")
