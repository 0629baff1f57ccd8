import asyncio
import json
import os
import sqlite3
from contextlib import closing

import pytest
from retrieval_helpers import Words, pdf, write
from support import observations

from fourfold import Agent, ConfigurationError, FourfoldError
from fourfold.testing import ScriptedModel, call
from fourfold.tools.retrieval import Index


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "docs", {"a.txt": "apples are red", "sub/b.txt": "bananas are yellow"})


@pytest.fixture
def words():
    return Words()


@pytest.fixture
def index(tmp_path, words):
    return Index(tmp_path / "my index?.db", words)


async def texts(index):
    return {passage.text for passage in await index.search("anything", 200)}


async def test_each_format_is_found_with_its_place(index, folder):
    record = {"id": 7, "title": "Figs", "text": "sweet\u2028inside", "tags": ["x"]}
    files = {
        "c.md": "# Fruit\n## Stone\n\ncherries\n```sh\n# no heading\n```\n## Quince\n",
        "d.HTML": "<script>dates</script><h1>Palms</h1><p>dates &amp; oil</p>",
        "e.pdf": pdf("elderberries", "elms"),
        "f.jsonl": '\n{"q": "grapes?"}\n' + json.dumps(record, ensure_ascii=False),
    }
    assert not (await index.update(write(folder, files))).failed
    for query, expected in {
        "bananas": ("sub/b.txt", "line 1", "bananas are yellow"),
        "cherries": ("c.md", "line 4", "Fruit > Stone\n\ncherries\n```sh\n# no heading\n```"),
        "quince": ("c.md", "line 8", "Fruit > Quince"),
        "dates": ("d.HTML", "", "Palms\n\ndates & oil"),
        "elms": ("e.pdf", "page 2", "elms"),
        "grapes": ("f.jsonl", "line 2", "q: grapes?"),
        "figs": ("f.jsonl", "line 3", "Figs\n\nsweet\u2028inside"),
    }.items():
        [best] = await index.search(query, 1)
        assert (best.source, best.location, best.text) == expected
    assert (best.id, best.fields) == ("7", {"id": 7, "title": "Figs", "tags": ["x"]})


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.html", "<h1>A</h1><pre># comment</pre><h2>B</h2><p>text", "A > B\n\ntext"),
        ("a.html", "<table><td><pre>1</pre><td><pre># x</pre></table><h1>B</h1>b", "B\n\nb"),
        ("a.md", "# A\n- ```sh\n  ls\n  ```\n# B\ntext", "B\n\ntext"),
        ("a.jsonl", '{"title": "A", "text": "", "body": "text"}', "A\n\ntext"),
        ("a.jsonl", '{"text": null, "content": ["a"]}', 'text: null\ncontent: ["a"]'),
    ],
)
async def test_text_is_indexed_under_its_own_title(index, tmp_path, name, content, expected):
    await index.update(write(tmp_path / "d", {name: content}))
    assert expected in await texts(index)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
async def test_windows_files_read_the_same(index, tmp_path, encoding):
    await index.update(write(tmp_path / "d", {"a.md": "# 제목\r\ncafé\r\n茶".encode(encoding)}))
    assert await texts(index) == {"제목\n\ncafé\n茶"}


@pytest.mark.parametrize("unit", ["w{} ", "第{}句。", "{}"])
async def test_splitting_loses_nothing(index, words, tmp_path, unit):
    text = "".join(unit.format(n) for n in range(3000))
    await index.update(write(tmp_path / "d", {"a.txt": text}))
    assert "".join(words.seen).replace(" ", "") == text.replace(" ", "")
    assert max(len(passage.encode()) for passage in words.seen) <= 800


async def test_unreadable_files_are_named_every_time_and_never_indexed(index, folder):
    cases = {
        "legacy.txt": ("한국어 문서".encode("cp949"), "save it as UTF-8"),
        "binary.md": (b"PK\3\4\0\0\1\2abc", "binary"),
        "broken.pdf": (b"%PDF-1.4 oops", "Failed to load"),
        "scan.pdf": (pdf(None), "page 1 has no text"),
        "half.pdf": (pdf("readable", None), "page 2 has no text"),
        "blank.txt": (" \n", "it has no text"),
        "null.jsonl": ('{"id": 1, "text": null}', "line 1 has no text"),
        "app.html": ("<script>draw()</script>", "no readable text"),
        "half.jsonl": ('{"text": "fine"}\n{oops\n[1]', "line 3 is not a JSON object"),
    }
    write(folder, {name: content for name, (content, _) in cases.items()})
    for _ in range(2):
        failed = (await index.update(folder)).failed
        assert failed.keys() == cases.keys()
        assert all(reason in failed[name] for name, (_, reason) in cases.items()), failed
    assert await texts(index) == {"apples are red", "bananas are yellow", "readable", "fine"}


async def test_hidden_files_and_links_out_are_left_out(index, folder, tmp_path):
    write(
        tmp_path, {"out/s.txt": "s", "docs/.s.txt": "s", "docs/.git/s.txt": "s", "docs/x.png": ""}
    )
    for name, target in {"1.txt": "../out/s.txt", "2": "../out", "3.txt": ".s.txt"}.items():
        (folder / name).symlink_to(target)
    (folder / "empty.md").touch()
    os.mkfifo(folder / "pipe.txt")
    report = await index.update(folder)
    assert report.left_out.keys() == {"1.txt", "2", "3.txt", "empty.md", "pipe.txt", "x.png"}
    assert await texts(index) == {"apples are red", "bananas are yellow"}


async def test_an_update_embeds_only_new_text_and_forgets_the_old(index, folder, words):
    await index.update(write(folder, {"c.md": "# A\none\n# B\ntwo", "d.txt": "confidential"}))
    assert "confidential" in await texts(index)
    words.seen.clear()
    write(folder, {"c.md": "# A\none\n# B\nthree"})
    (folder / "a.txt").rename(folder / "moved.txt")
    (folder / "d.txt").unlink()
    (folder / "sub/b.txt").touch()
    steps = []
    report = await index.update(folder, progress=lambda *step: steps.append(step))
    assert words.seen == ["B\n\nthree"]
    assert (report.added, report.changed) == (["moved.txt"], ["c.md"])
    assert (report.removed, report.unchanged) == (["a.txt", "d.txt"], ["sub/b.txt"])
    assert steps == sorted(steps) and steps[-1][0] == steps[-1][1] > 0
    assert await texts(index) == {"apples are red", "bananas are yellow", "A\n\none", "B\n\nthree"}


async def test_an_interrupted_update_keeps_the_old_file_and_its_own_work(index, folder):
    await index.update(write(folder, {"big.jsonl": '{"text": "old"}'}))
    before = await texts(index)
    write(folder, {"big.jsonl": "\n".join(f'{{"text": "new {n}"}}' for n in range(500))})
    update = asyncio.create_task(
        index.update(folder, progress=lambda done, _: done and update.cancel())
    )
    with pytest.raises(asyncio.CancelledError):
        await update
    assert await texts(index) == before
    report = await index.update(folder)
    assert report.passages == 502 and 0 < report.embedded < 500


async def test_another_model_or_folder_is_refused_but_a_move_is_not(index, folder, tmp_path):
    await index.update(folder)
    with pytest.raises(ConfigurationError, match=r"built with words.*other"):
        await Index(index.path, Words("other")).search("apples")
    with pytest.raises(ConfigurationError, match="now gives 8"):
        await Index(index.path, Words(size=8)).search("apples")
    with pytest.raises(ConfigurationError, match="is the index of"):
        await index.update(folder / "sub")
    assert len((await index.update(folder.rename(tmp_path / "moved"))).unchanged) == 2


async def test_other_files_are_refused_and_left_alone(folder, tmp_path, words):
    with closing(sqlite3.connect(tmp_path / "other.db")) as db:
        db.execute("CREATE TABLE mine (x)")
    for path in (tmp_path / "other.db", folder / "a.txt"):
        before = path.read_bytes()
        with pytest.raises(FourfoldError, match=r"not a (fourfold index|database)"):
            await Index(path, words).update(folder)
        assert path.read_bytes() == before
    with pytest.raises(ConfigurationError, match="there is no index"):
        await Index(tmp_path / "missing.db", words).search("apples")


async def test_a_query_is_never_syntax(index, folder):
    await index.update(folder)
    queries = ['apples" OR (', "NEAR(apples * -", "words:apples \0 \ud800", "???", "_"]
    found = await asyncio.gather(*map(index.search, queries))
    assert [passages[0].source for passages in found[:3]] == ["a.txt"] * 3


async def test_an_agent_gets_passages_with_sources(index, folder):
    await index.update(folder)
    model = ScriptedModel([call("fruit", query="bananas", k=1), call("fruit", query=" ")], "ok")
    result = await Agent(model, tools=[index.tool(name="fruit", description="Fruit.")]).run("Go")
    found, refused = observations(result)
    expected = {"source": "sub/b.txt", "location": "line 1", "text": "bananas are yellow"}
    assert json.loads(found.text) == [expected]
    assert "a query has 1 to" in refused.text
