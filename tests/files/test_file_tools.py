import codecs
import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from fourfold import Agent, ToolError
from fourfold.errors import ConfigurationError
from fourfold.testing import ScriptedModel, call
from fourfold.tools.files import file_tools


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def files(root):
    return SimpleNamespace(**{tool.name: tool for tool in file_tools(root, write=True)})


def test_writing_is_off_by_default_and_the_root_must_exist(root):
    assert [tool.effect for tool in file_tools(root)] == ["read"] * 3
    with pytest.raises(ConfigurationError, match="not a folder"):
        file_tools(root / "absent")


async def test_through_an_agent(root):
    model = ScriptedModel(
        call("write_file", path="a/b.txt", content="one\n둘\n"),
        call("list_files", path="a"),
        call("search_files", pattern="둘", glob="**/*.txt"),
        call("read_file", path="a/b.txt", line=2),
        "done",
    )
    result = await Agent(model, tools=file_tools(root, write=True)).run("Go.")
    seen = [step.observation.text for step in result.steps if step.observation]
    assert seen[1:] == ["b.txt (8 bytes)", "a/b.txt:2: 둘", "둘\n"]
    assert result.writes[0].verification == "verified"


def test_nothing_leaves_the_root(root, files):
    (outside := root.with_name("root2")).mkdir()
    (outside / "a").write_text("private")
    (root / "folder").symlink_to(outside)
    (root / "file").symlink_to(outside / "a")
    (root / "dangling").symlink_to(outside / "new")
    (root / "loop").symlink_to("loop")
    paths = "../root2/a", str(outside / "a"), "folder/a", "folder", "file", "dangling", "a\0"
    for path in (*paths, "loop/../file", "loop/../folder/a", "loop"):
        for use in (
            files.read_file,
            files.list_files,
            lambda path: files.search_files(".", path),
            lambda path: files.write_file(path, "changed"),
            lambda path: files.edit_file(path, "private", "changed"),
        ):
            with pytest.raises(ToolError):
                use(path)
    assert files.search_files("private") == "No matches."
    assert [(p.name, p.read_text()) for p in outside.iterdir()] == [("a", "private")]


def test_a_write_keeps_the_mode_and_an_inner_link(root, files):
    (root / "a").write_text("old")
    (root / "a").chmod(0o750)
    (root / "link").symlink_to("a")
    files.write_file("link", "new")
    assert (root / "a").read_text() == "new" and (root / "link").is_symlink()
    assert (root / "a").stat().st_mode & 0o777 == 0o750
    assert not files.write_file.verify("a", "other")[0]
    (root / "a").chmod(0o444)
    with pytest.raises(ToolError, match="read-only"):
        files.write_file("a", "newer")


def test_a_failed_write_leaves_the_old_file(root, files, monkeypatch):
    def full(fd):
        raise OSError(28, "No space left on device")

    (root / "a").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ToolError, match="No space"):
        files.write_file("a", "new")
    assert [(p.name, p.read_text()) for p in root.iterdir()] == [("a", "old")]


def test_a_pipe_does_not_hang(root, files):
    os.mkfifo(root / "pipe")
    for use in (files.read_file, lambda path: files.write_file(path, "x")):
        with pytest.raises(ToolError, match="not a regular file"):
            use("pipe")
    assert files.search_files("x") == "No matches."
    assert files.list_files() == "pipe (special file)"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF32_LE, "utf-32-le"),
    ],
)
def test_a_file_keeps_its_form(root, files, mark, encoding, newline):
    (root / "a").write_bytes(mark + f"é{newline}한{newline}".encode(encoding))
    assert files.read_file("a").startswith("é\n한\n")
    assert files.search_files("^한$") == "a:2: 한"
    for old, new in [("é\n한", "1\n2"), (f"1{newline}2", f"3{newline}4")]:
        files.edit_file("a", old, new)
        assert files.edit_file.verify("a", old, new)[0]
    assert (root / "a").read_bytes() == mark + f"3{newline}4{newline}".encode(encoding)
    files.write_file("a", "中\n")
    assert (root / "a").read_bytes() == mark + f"中{newline}".encode(encoding)
    assert files.write_file.verify("a", "中\n")[0]


def test_mixed_line_endings_are_shown_as_they_are(root, files):
    (root / "a").write_bytes(b"a\r\nb\n")
    assert files.read_file("a") == "a\r\nb\n\n[The file has mixed or CR line endings.]"
    assert "mixed" in files.write_file("a", "a\nb\n")


@pytest.mark.parametrize("encoding", ["cp949", "gbk", "utf-16-le"])
def test_other_encodings_are_refused(root, files, encoding):
    (root / "a").write_bytes(data := "a 中文".encode(encoding))
    for use, *more in [(files.read_file,), (files.write_file, "x"), (files.edit_file, "a", "b")]:
        with pytest.raises(ToolError, match="binary"):
            use("a", *more)
    assert "1 not searched" in files.search_files("a") and (root / "a").read_bytes() == data


def test_paging(root, files):
    (root / "a").write_text("one\n" + "x" * 30_000 + "end\nlast")
    assert files.read_file("a") == "one\n\n[There are 3 lines. Go on with line=2.]"
    assert files.read_file("a", line=2).endswith("line=2, column=30001.]")
    assert files.read_file("a", line=2, column=30_001) == "end\nlast"
    with pytest.raises(ToolError, match="only 3 lines"):
        files.read_file("a", line=4)
    for number in range(500):
        (root / f"b{number:03}").write_text("hit")
    assert files.list_files().endswith("start=501.]")
    assert files.list_files(start=501) == "b499 (3 bytes)"
    assert "over 100 matches" in files.search_files("hit")


def test_patterns_cannot_hang(root, files):
    (root / "a").write_text("a" * 5000 + "!")
    assert files.search_files("(a+)+$") == "No matches."
    assert files.search_files(r"\w{8}-\w{4}-\w{4}-\w{4}-\w{12}|\x{3000}") == "No matches."
    for pattern in ("(a?){20000}b", "(?:[ab]{0,200}){200}c", "(", r"(a)\1"):
        with pytest.raises(ToolError, match="pattern"):
            files.search_files(pattern)


def test_a_glob_that_selects_nothing_is_not_a_search_without_matches(root, files):
    files.write_file("src/a.py", "hit")
    assert files.search_files("hit", glob="./src/*.py") == "src/a.py:1: hit"
    assert files.search_files("miss", glob="*.py") == "No matches."
    with pytest.raises(ToolError, match="No file matches the glob"):
        files.search_files("hit", glob="*.{py,js}")


def test_a_tilde_is_the_home_folder_and_never_a_new_one(root, files, monkeypatch):
    monkeypatch.setenv("HOME", str(root.parent))
    with pytest.raises(ToolError, match="outside the root"):
        files.write_file("~/notes.txt", "x")
    assert not list(root.iterdir())


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        ("a\nb = 1\nc", "b = 1", r"b = \1 $& 둘", "a\nb = \\1 $& 둘\nc"),
        ("a\nb\nc", "b\n", "", "a\nc"),
        ("a\nb\nc", "b\n", "b\nb2\n", "a\nb\nb2\nc"),
        ("b\nb2\nc", "b2", "b", "b\nb\nc"),
        ("a\r\nb\nc\r", "b", "x", "a\r\nx\nc\r"),
    ],
    ids=["text stays text", "deleted", "added to", "shortened", "mixed line endings"],
)
async def test_an_edit_changes_one_piece_and_its_check_tells_before_from_after(
    root, files, before, old, new, after
):
    (root / "a").write_bytes(before.encode())
    assert not files.edit_file.verify("a", old, new)[0]
    model = ScriptedModel(call("edit_file", path="a", old_text=old, new_text=new), "done")
    result = await Agent(model, tools=file_tools(root, write=True)).run("Go.")
    assert (root / "a").read_bytes() == after.encode()
    assert result.steps[0].observation.text == "Edited a at line 2."
    assert result.writes[0].verification == "verified"


@pytest.mark.parametrize(
    ("path", "old", "new", "problem"),
    [
        ("a", "z", "y", "not in a. Read the file"),
        ("a", "if x:\n    go", "y", "other spaces, tabs or line endings"),
        ("a", "x", "y", "more than once, first at lines 1 and 3"),
        ("a", "aa", "y", "more than once"),
        ("a", "go", "go", "the same"),
        ("a", "go", "\0", "NUL"),
        ("new/b", "go", "y", "No such file"),
        ("b", "go", "y", "No such file"),
    ],
)
def test_a_refused_edit_says_why_and_changes_nothing(root, files, path, old, new, problem):
    (root / "a").write_text(text := "if x:\n\tgo\nx = aaa")
    with pytest.raises(ToolError, match=problem):
        files.edit_file(path, old, new)
    assert [(p.name, p.read_text()) for p in root.iterdir()] == [("a", text)]


def test_edits_from_many_runs_at_once_are_all_kept(root, files):
    (root / "a").write_text("".join(f"<{n}>" for n in range(40)))
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda n: files.edit_file("a", f"<{n}>", "x"), range(40)))
    assert (root / "a").read_text() == "x" * 40
