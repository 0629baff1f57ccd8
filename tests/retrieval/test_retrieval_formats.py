"""Word, Excel, tables and legacy encodings."""

import io
import re
import sys
import zipfile

import docx
import openpyxl
import pytest
from retrieval_helpers import Words, write

from fourfold import ConfigurationError
from fourfold.tools.retrieval import Index

COLUMNS = ("Part", "Weight in grams", "Note")
ROWS = [(f"P{n:03}", str(100 + 7 * n), "Fragile. Keep dry.\nSold singly") for n in range(150)]
PROSE = "Returns are free. " * 150


@pytest.fixture
def index(tmp_path):
    return Index(tmp_path / "index.db", Words())


async def passages(index, files):
    report = await index.update(write(index.path.with_name("docs"), files))
    assert not report.failed | report.left_out
    return await index.search("anything", 200)


def saved(document):
    document.save(file := io.BytesIO())
    return file.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "Hidden" else "visible"
        for row in rows:
            sheet.append(row)
    return saved(book)


def word_table():
    document = docx.Document()
    table = document.add_table(0, 3)
    for row in (COLUMNS, *ROWS):
        for cell, text in zip(table.add_row().cells, row, strict=True):
            cell.text, *more = text.split("\n")
            for paragraph in more:
                cell.add_paragraph(paragraph)
    document.add_paragraph(PROSE)
    return saved(document)


def table_of(rows, start, between, end):
    return "".join(start + between.join(row).replace("\n", "<br>") + end for row in rows)


MARKDOWN = (COLUMNS, (":--", "--:", "---"), *ROWS)
TABLES = {
    "a.md": lambda: "# Parts\n\n" + table_of(MARKDOWN, "| ", " | ", " |\n") + f"\n{PROSE}",
    "bare.md": lambda: table_of(MARKDOWN, "", " | ", "\r\n") + f"\r\n{PROSE}",
    "a.html": lambda: (
        f"<table>{table_of([('Stock',), COLUMNS, *ROWS], '<tr><td>', '<td>', '')}</table>{PROSE}"
    ),
    "a.docx": word_table,
    "a.xlsx": lambda: workbook(Parts=[["Stock"], [], COLUMNS, *ROWS], Terms=[[PROSE]]),
}


@pytest.mark.parametrize("name", TABLES)
async def test_each_passage_of_a_table_has_its_header_and_whole_rows(index, name):
    texts = [passage.text for passage in await passages(index, {name: TABLES[name]()})]
    with_rows = [text for text in texts if re.search(r"P\d{3}", text)]
    rows = re.findall(r"(P\d{3}) \| \d+ \| Fragile.*singly", "\n".join(with_rows))
    assert sorted(rows) == [row[0] for row in ROWS]
    assert all(text.count(" | ".join(COLUMNS)) == 1 for text in with_rows)
    prose = [text for text in texts if text not in with_rows]
    assert prose and not any(COLUMNS[1] in text for text in prose)


async def test_a_word_document_is_read_as_it_stands_under_its_headings(index):
    document = docx.Document()
    document.add_heading("휴가")
    paragraph = document.add_paragraph("Paid vac")
    paragraph.add_run("ation <b>: ").bold = True
    for kind, tag, text in (("del", "delText", "20"), ("ins", "t", "28")):
        change = f"<w:{kind} {docx.oxml.ns.nsdecls('w')}><w:r><w:{tag}>{text}</w:{tag}></w:r>"
        paragraph._p.append(docx.oxml.parse_xml(f"{change}</w:{kind}>"))
    [passage] = await passages(index, {"a.docx": saved(document)})
    assert passage.text == "휴가\n\nPaid vacation <b>: 28"


async def test_each_visible_sheet_is_found_with_its_place(index):
    sheets = {
        "Prices": [[], ["Item", "Price"], ["Kettle", 35.0]],
        "창고": [["부산"]],
        "Hidden": [["x"]],
    }
    assert {p.location: p.text for p in await passages(index, {"a.xlsx": workbook(**sheets)})} == {
        "sheet Prices, row 2": "Prices\n\n| Item | Price |\n| Kettle | 35 |",
        "sheet 창고, row 1": "창고\n\n| 부산 |",
    }


async def test_office_files_that_cannot_be_read_say_why(index, tmp_path):
    with zipfile.ZipFile(huge := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", b" " * (33 * 2**20))
    sheet = workbook(A=[["a"]])
    cases = {
        "cut.xlsx": (sheet[:-99], "damaged"),
        "renamed.docx": (sheet, "not really .docx"),
        "huge.docx": (huge.getvalue(), "more than 32 MiB"),
        "blank.xlsx": (workbook(), "no text"),
    }
    files = {name: content for name, (content, _) in cases.items()} | {"~$open.docx": "lock"}
    report = await index.update(write(tmp_path / "docs", files))
    assert all(reason in report.failed[name] for name, (_, reason) in cases.items()), report.failed
    assert [*report.left_out] == ["~$open.docx"]


async def test_a_missing_library_names_the_extra(index, monkeypatch):
    monkeypatch.setitem(sys.modules, "mammoth", None)
    with pytest.raises(ConfigurationError, match=r"pip install .*\[rag\]"):
        await passages(index, {"a.docx": "?"})


@pytest.mark.parametrize(("text", "encoding"), [("환불 규정", "cp949"), ("退款规定", "gbk")])
async def test_a_legacy_encoding_is_named_once_and_spares_unicode(index, tmp_path, text, encoding):
    files = dict.fromkeys(("a.txt", "a.html"), text.encode(encoding)) | {"b.txt": "café"}
    folder = write(tmp_path / "docs", files)
    assert "--encoding" in (await index.update(folder)).failed["a.txt"]
    with pytest.raises(ConfigurationError, match="'korean-ish' is not an encoding"):
        await index.update(folder, encoding="korean-ish")
    report = await index.update(folder, encoding=encoding)
    assert (report.changed, report.unchanged) == (["a.html", "a.txt"], ["b.txt"])
    found = await passages(index, {"c.md": text.encode(encoding)})
    assert sorted(passage.text for passage in found) == ["café", text, text, text]
