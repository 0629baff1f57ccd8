import pytest
from tool_helpers import observe

from fourfold.tools import calculator


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        (" (2 + 3) * 4\n", "20"),
        ("2^3 * 2", "16"),
        ("6 \u00d7 7 \u00f7 2 \u2212 1", "20"),
        ("0.1 + 0.2", "0.3"),
        ("1234.56 - 1234", "0.56"),
        ("ceil(0.07 * 100)", "7"),
        ("0.3 // 0.1", "3"),
        ("1 / 3", "0.333333333333333"),
        ("2 ** -2", "0.25"),
        ("2 ** 100 / 2", str(2**99)),
        ("round(2.675, 2)", "2.68"),
        ("round(-2.5)", "-3"),
        ("round(1250, -2)", "1300"),
        ("round(1000 * (1 + 0.05 / 365) ** 3650, 2)", "1648.66"),
        ("factorial(10 / 2)", "120"),
        ("sqrt(16) + ln(e) + max(1, 2)", "7"),
        ("sin(radians(30))", "0.5"),
        ("9 ** 0.5", "3"),
        ("1 ** 10 ** 100", "1"),
        ("round(1.5, 10 ** 100)", "1.5"),
    ],
)
async def test_everyday_arithmetic(expression, text):
    assert (await observe(calculator, expression=expression)).text == text


@pytest.mark.parametrize(
    ("expression", "complaint"),
    [
        ("9 ** 9 ** 9", "too large"),
        ("1.5 ** 10 ** 9", "too large"),
        ("0.5 ** -10 ** 9", "too large"),
        ("factorial(10 ** 9)", "too large"),
        ("10 ** 3000 * 10 ** 3000", "too large"),
        ("1e999", "too large"),
        ("1 / 0", "division by zero"),
        ("(-8) ** 0.5", "real numbers"),
        ("sqrt(-1)", "ValueError"),
        ("'a' * 10 ** 9", "real numbers"),
        ("True", "real numbers"),
        ("1 << 10 ** 9", "not an arithmetic"),
        ("[0] * 10 ** 9", "not an arithmetic"),
        ("__import__('math')", "not an arithmetic"),
        ("pi.__class__", "not an arithmetic"),
        ("(lambda: 1)()", "not an arithmetic"),
        ("1,000 + 5", "without separators"),
        ("", "not an arithmetic"),
        ("-" * 1999 + "1", "too deep"),
        ("1" * 2001, "at most 2000"),
    ],
    ids=lambda text: text[:24],
)
async def test_hostile_and_mistaken_input(expression, complaint):
    seen = await observe(calculator, expression=expression)
    assert seen.status == "failed"
    assert complaint in seen.text
