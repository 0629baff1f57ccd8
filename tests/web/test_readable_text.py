import pytest

from fourfold.tools.html import readable_text


def test_structure_stays_and_the_unseen_goes():
    page = """<!doctype html><title>Tea</title><style>p {}</style><script>go()</script><!-- no -->
    <h2>Green &amp; <b>bl</b>ack</h2><p hidden>no</p><ul><li>one<li><a href="b">two</a></ul>
    <table><tr><td>1<td>2<tr><td>3<td>4</table><pre>if x:\n  y</pre>"""
    expected = "Tea\n\n## Green & black\n\n- one\n- two\n\n| 1 | 2\n| 3 | 4\n\n"
    expected += "````\nif x:\n  y\n````"
    assert readable_text(page) == expected
    assert "two <http://site.test/a/b>" in readable_text(page, base_url="http://site.test/a/")


@pytest.mark.parametrize(
    ("declared", "actual", "text"),
    [
        ("euc-kr", "cp949", "똠방각하"),
        ("windows-949", "cp949", "똠방각하"),
        ("Windows-31J", "cp932", "緑茶①"),
        ("x-sjis", "cp932", "緑茶①"),
        ("undefined", "utf-8", "녹차"),
        ("gb2312", "gbk", "朱镕基"),
        ("iso-8859-1", "cp1252", "“café”"),
        ("utf-8", "utf-16", "녹차"),
        ("utf-16", "utf-8", "녹차"),
        ("nonsense", "utf-8", "녹차"),
    ],
)
def test_bytes_are_read_as_a_browser_would(declared, actual, text):
    assert readable_text(f'<meta charset="{declared}"><p>{text}'.encode(actual)) == text


def test_bytes_in_an_undeclared_charset_are_not_guessed_at():
    with pytest.raises(ValueError, match="utf-8"):
        readable_text("<p>녹차".encode("cp949"))


def test_thousands_of_unclosed_tags_lose_nothing():
    assert readable_text("<p>word" * 5000).split() == ["word"] * 5000


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("<table><tr><th><th>Q1<th>Q2<tr><td><td><td>9</table>", "| | Q1 | Q2\n| | | 9"),
        ("<table><tr><td><p>a<td><div><p>b</div><tr><td><p>c<td>d</table>", "| a | b\n| c | d"),
        ("<table><tr><td rowspan=2>a<td>1<tr><td>2</table>", "| (rowspan 2) a | 1\n| 2"),
        ("10<sup>6</sup> for <del>100</del>80", "10^6 for [struck out: 100]80"),
    ],
)
def test_numbers_keep_their_meaning(page, text):
    assert readable_text(page) == text


def test_links_follow_the_base_tag_unless_it_is_huge():
    links, base = "<a href=a>a</a> <a href=http://b.test/>b</a>", "http://site.test/x/y"
    expected = "a <http://site.test/v2/a> b <http://b.test/>"
    assert readable_text(f"<base href=/v2/>{links}", base_url=base) == expected
    assert (
        readable_text(f"<base href={'/v' * 999}>{links}", base_url=base) == "a b <http://b.test/>"
    )
