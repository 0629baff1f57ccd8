import os
import subprocess
import sys

import genai_prices
import pytest
from model_helpers import ask, chat_stream, streamed

from fourfold.models import Prices
from fourfold.models.prices import Tariff
from fourfold.testing import ScriptedServer


@pytest.mark.parametrize("sent", [5000, 900_000])
@pytest.mark.parametrize(
    ("name", "url"),
    [
        ("claude-opus-5-6", "https://api.anthropic.com"),
        ("claude-haiku-5-5", "https://api.anthropic.com"),
        ("gpt-5.4", "https://api.openai.com/v1"),
        ("deepseek-v4-flash", "https://api.deepseek.com"),
        ("sonar", "https://api.perplexity.ai"),
    ],
)
def test_cost_agrees_with_genai_prices(name, url, sent):
    usage = genai_prices.Usage(
        input_tokens=sent, output_tokens=700, cache_read_tokens=2000, cache_write_tokens=1000
    )
    expected = genai_prices.calc_price(usage, name, provider_api_url=url)
    tariff = Tariff(name, url)
    assert tariff.cost(sent, 700, 2000, 1000) == pytest.approx(float(expected.total_price))
    assert tariff.context_window == expected.model.context_window


async def test_an_unknown_price_is_none():
    async with ScriptedServer(
        "a", "b", "c", "d", streamed(chat_stream({"content": "e"}))
    ) as server:
        listed, unknown, self_hosted, given, uncounted = [
            (await model.complete(ask())).usage
            for model in (
                server.chat("gpt-6-luna"),
                server.chat("ours"),
                server.chat("gpt-oss-120b"),
                server.chat("ours", prices=Prices(input=1e6, output=0)),
                server.chat("gpt-6-luna"),
            )
        ]
    assert listed.cost > 0 and given.cost == given.input_tokens
    assert unknown.cost is self_hosted.cost is uncounted.cost is None


def test_a_second_process_gets_the_same_price_without_the_import(tmp_path):
    code = (
        "import sys; from fourfold.models.prices import Tariff; t = Tariff('gpt-5.4', 'http://a');"
        "print('genai_prices' in sys.modules, t.cost(900000, 9, 9, 0), t.context_window)"
    )
    env = {**os.environ, "HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}

    def run():
        return subprocess.check_output([sys.executable, "-c", code], env=env, text=True).split()

    first, second = run(), run()
    assert (first[0], second[0]) == ("True", "False") and first[1:] == second[1:]
    (file,) = tmp_path.rglob("*.json")
    file.write_text("[1, [[")
    assert run() == first
