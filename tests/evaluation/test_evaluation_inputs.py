import pytest

from fourfold import ConfigurationError
from fourfold.evaluation import TaskFile, contains, exact, numeric


@pytest.mark.parametrize(
    ("scorer", "answer", "expected", "is_right"),
    [
        (numeric, "That makes 1,234.50 in all.", "1234.5", True),
        (numeric, "9 eggs at $2 are **$18**.", "18", True),
        (numeric, "18.0", "$18", True),
        (numeric, "It is -3.", "-3", True),
        (numeric, "It is -3.", "3", False),
        (numeric, "a loss of -$3", "-3", True),
        (numeric, "a loss of $-3", "-3", True),
        (numeric, "\N{MINUS SIGN}3", "-3", True),
        (numeric, "pages 2-3", "3", True),
        (numeric, "18, or rather 19", "18", False),
        (numeric, "so...18", "18", True),
        (numeric, "18 m2", "18", True),
        (numeric, "3/4", "0.75", True),
        (numeric, "3/4", "4", False),
        (numeric, "3/1,000", "0.003", True),
        (numeric, r"\boxed{70{,}000}", "70000", True),
        (numeric, "1\\,070\N{NARROW NO-BREAK SPACE}000", "1070000", True),
        (numeric, r"$-\dfrac{3}{4}$", "-0.75", True),
        (numeric, r"-\$5", "-5", True),
        (numeric, "It is \N{EN DASH}3.", "-3", True),
        (numeric, "pages 2\N{EN DASH}3", "3", True),
        (numeric, "no idea", "0", False),
        (contains, "It is 18.", "18", True),
        *[
            (contains, text, "18", False)
            for text in ("180", "118", "18.5", "0.18", "-18", "18,000")
        ],
        (contains, "The mariana  trench.", "Mariana Trench", True),
        (contains, "I know", "no", False),
        (exact, " Paris\n", "paris", True),
        (exact, "Paris, France", "Paris", False),
    ],
)
def test_scorers(scorer, answer, expected, is_right):
    assert scorer(answer, expected) is is_right


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", '\ufeff{"task": "a,\\nb", "expected": 1.10, "answer": 2}\r\n\r\n'),
        ("a.CSV", '\ufeff Question ,id,ANSWER\r\n"a,\r\nb",7,1.10\r\n,,\r\n'),
        ("a.tsv", 'task\texpected\n"a,\nb"\t1.10'),
    ],
)
def test_files_as_people_save_them(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert list(TaskFile(tmp_path / name)) == [("a,\nb", "1.10")]


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("a.csv", "task,expected\na,1,234\n", "line 2: 3 fields under 2"),
        ("a.csv", 'task,expected\n"a,1\nb,2\n', "unexpected end"),
        ("a.tsv", 'task\texpected\n"Hamlet" is by?\tS\n', "line 2: .* double each quote"),
        ("a.csv", "task;expected\na;1\n", "with ',' between"),
        ("a.csv", "task,task,expected\na,b,1\n", "given once"),
        ("a.csv", "task,expected\na, \n", "'expected' is empty"),
        ("a.jsonl", '{"task": "a", "expected": null}', "text or a number"),
        ("a.jsonl", '{"task": "a", "expected": 1}\n{"task": "b"}', "line 2"),
        ("a.jsonl", "[1]", "one object"),
        pytest.param("a.jsonl", "x" * 1_000_001, "at most", id="long"),
    ],
)
def test_a_bad_file_says_what_is_wrong(tmp_path, name, text, problem):
    (tmp_path / name).write_text(text)
    with pytest.raises(ConfigurationError, match=problem):
        list(TaskFile(tmp_path / name))


def test_published_files_load_or_list_their_columns(shared_data):
    counts = {}
    for path in (shared_data / "tasks").glob("*.jsonl"):
        try:
            counts[path.stem] = len(list(TaskFile(path)))
        except ConfigurationError as error:
            assert "The columns are '" in str(error)
    assert counts == {"gsm8k": 150, "parallelqa": 57}
