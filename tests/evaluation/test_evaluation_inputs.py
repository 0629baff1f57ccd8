import datetime
import sys

import openpyxl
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
        ("a.csv", 'sep=;\r\n"Our" tasks, 2nd draft\r\n\r\ntask;expected;\r\n"a,\nb";1.10;\r\n'),
        ("a.json", '\ufeff\n[\n  {"task": "a,\\nb",\n   "expected": 1.10}\n]'),
        ("a.json", '{"task": "a,\\nb", "expected": 1.10}\n'),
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
        ("a.csv", "task expected\na 1\n", "line 1: no row at the top names the columns"),
        ("a.csv", "Title\nq;expected\na;1\n", "The columns are 'q', 'expected'; --task-column"),
        ("a.csv", "task;expected\na;1.234\n", "line 2: .* Write 1234 or 1.2340"),
        ("a.csv", "task;expected\na;1,234\n", "line 2: .* Write 1234 or 1.2340"),
        ("a.json", '[{"task": "a", "expected": 1},\n{"task": "b"}]', "item 2"),
        ("a.json", '[{"task": "a", "expected": 1}\n{}]', "not JSON .* at line 2"),
        ("a.xlsx", "task,expected", "damaged, protected by a password, or not really .xlsx"),
        ("a.csv", "task,expected\na,#N/A", "line 2: #N/A is what a spreadsheet saves"),
        ("a.xls", "task,expected", "Save it as .xlsx"),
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


def test_a_text_file_is_unicode_or_in_the_encoding_that_is_named(tmp_path):
    (path := tmp_path / "a.txt").write_text("task\texpected\n수도; 어디?\t서울", "utf-16")
    assert list(TaskFile(path)) == [("수도; 어디?", "서울")]
    path.write_text("task,expected\n수도; 어디?,서울", "cp949")
    assert list(TaskFile(path, encoding="cp949")) == [("수도; 어디?", "서울")]
    for encoding, problem in {None: "not UTF-8 .* --encoding", "hex": "not an encoding"}.items():
        with pytest.raises(ConfigurationError, match=problem):
            list(TaskFile(path, encoding=encoding))


def test_a_workbook_gives_its_cells_as_they_are_meant(tmp_path):
    cells = {
        "42": (42.0, "General"),
        "0.3": (0.1 + 0.2, "General"),
        "7%": (0.07, "0%"),
        "7": (7, '0"%"'),
        "01234": (1234, "00000"),
        "true": (True, "General"),
        "2024-03-01": (datetime.date(2024, 3, 1), "d/m/yy"),
    }
    book = openpyxl.Workbook()
    book.active.append(["A cover, with no tasks"])
    sheet = book.create_sheet("Tasks")
    for row in (["A title"], [], [None, "Question", "Answer", "Note"], []):
        sheet.append(row)
    for value, style in cells.values():
        sheet.append([None, "q", value])
        sheet.cell(sheet.max_row, 3).number_format = style
    book.save(path := tmp_path / "a.xlsx")
    assert [case.expected for case in TaskFile(path)] == list(cells)

    for row in (["task", "expected"], ["q", "=6*7"]):
        (book["More"] if "More" in book else book.create_sheet("More")).append(row)
    book.save(path)
    assert len(list(TaskFile(path, sheet="Tasks"))) == len(cells)
    for name, problem in {None: "--sheet .* 'More'", "More": "'More', row 2: .* formula"}.items():
        with pytest.raises(ConfigurationError, match=problem):
            list(TaskFile(path, sheet=name))


def test_a_workbook_without_its_library_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    monkeypatch.delitem(sys.modules, "fourfold.support.workbooks", raising=False)
    (tmp_path / "a.xlsx").touch()
    with pytest.raises(ConfigurationError, match=r"pip install .*\[xlsx\]"):
        list(TaskFile(tmp_path / "a.xlsx"))


def test_published_files_load_or_list_their_columns(shared_data):
    counts = {}
    for path in (shared_data / "tasks").glob("*.jsonl"):
        try:
            counts[path.stem] = len(list(TaskFile(path)))
        except ConfigurationError as error:
            assert "The columns are '" in str(error)
    assert counts == {"gsm8k": 150, "parallelqa": 57}
