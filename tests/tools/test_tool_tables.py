"""Tables as results reach the model whole."""

import pandas
import pytest
from tool_helpers import observe

DAY = pandas.Timestamp("2024-03-01")
ONE = pandas.DataFrame({"n": [1]})


@pytest.mark.parametrize(
    ("table", "columns", "rows"),
    [
        (
            pandas.DataFrame({"day": [DAY, None], "n": [1.5, None], "id": [2**60 + 1, 2]}),
            ["day", "n", "id"],
            [["2024-03-01T00:00:00", 1.5, 2**60 + 1], [None, None, 2]],
        ),
        (pandas.DataFrame({"n": range(100)}), ["n"], [[n] for n in range(100)]),
        (pandas.concat([ONE, ONE]), ["index", "n"], [[0, 1], [0, 1]]),
        (pandas.concat([ONE, ONE], axis=1), ["n", "n"], [[1, 1]]),
        (ONE.assign(item="tea").groupby("item").sum(), ["item", "n"], [["tea", 1]]),
        (pandas.Series([1, 2], ["a", "a"], name="n"), ["index", "n"], [["a", 1], ["a", 2]]),
        (pandas.DataFrame({"n": [b"\xff", b"a"]}), ["n"], [["b'\\xff'"], ["a"]]),
    ],
)
async def test_a_table_is_its_columns_and_rows(table, columns, rows):
    expected = {"columns": columns, "rows": rows}
    assert (await observe(lambda: table)).value == expected
    assert (await observe(lambda: {"found": table})).value == {"found": expected}


async def test_a_series_is_an_object_and_a_missing_value_is_null():
    assert (await observe(lambda: pandas.Series({"a": 1, "b": None}))).value == {"a": 1, "b": None}
    cells = [{"day": pandas.NaT, "n": pandas.NA, "id": 1}]
    assert (await observe(lambda: cells)).value == [{"day": None, "n": None, "id": 1}]
