"""How often a search puts the right document first, in English, Korean and Chinese.

python benchmarks/ranking.py [--part tuning] [--embedder E] [--faq FOLDER]

The Debian FAQ comes from the packages debian-faq, debian-faq-ko and debian-faq-zh-cn. Each of its
answers is a document, without the question that is its heading. Choose a ranking on the part
`tuning`, and report the other.
"""

import argparse
import asyncio
import random
import re
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from fourfold.tools.html import readable_text
from fourfold.tools.retrieval import Index, resolve_embedder

LANGUAGES = {"English": "*.en.html", "Korean": "ko/*.html", "Chinese": "zh-cn/*.html"}
SECTION = re.compile(  # Its id, its heading without the number, and its text.
    r'<h\d class="title"><a id="([^"]+)"></a>[\d.]+\s(.*?)</h\d>(.*?)'
    r'(?=<div class="(?:section|navfooter|footnotes)")',
    re.DOTALL,
)
ORDERS = {
    "English": ("Order {} has {} boxes and is on its way.", "Has {} been shipped yet?"),
    "Korean": ("주문 {}은 상자 {}개이며 배송 중입니다.", "{} 언제 도착하나요?"),
    "Chinese": ("订单{}共有{}箱，正在运输途中。", "{}发货了吗？"),  # noqa: RUF001
}
Texts = dict[str, str]  # By the name of a document.


def facts(part: str, language: str) -> tuple[Texts, Texts]:
    """The facts of both parts are the documents."""
    text = Path(__file__).with_name("ranking_questions.txt").read_text(encoding="utf-8")
    documents, questions = {}, {}
    for name, lines in re.findall(r"^\[(.*)\]\n([^[]*)", text, re.MULTILINE):
        for number, line in enumerate(lines.strip().split("\n")[[*LANGUAGES].index(language) :: 3]):
            documents[f"{name} {number}"], question = line.split(" | ")
            if name == part:
                questions[f"{name} {number}"] = question
    return documents, questions


def orders(part: str, language: str) -> tuple[Texts, Texts]:
    """Sentences that differ in little but an id, which only keywords can tell apart."""
    chance, (fact, question) = random.Random(part), ORDERS[language]
    ids = [f"KX{number}" for number in chance.sample(range(4100, 4200), 60)]
    documents = {id: fact.format(id, chance.randrange(2, 9)) for id in ids}
    return documents | facts(part, language)[0], {id: question.format(id) for id in ids[:20]}


def faq(folder: Path, part: str, language: str) -> tuple[Texts, Texts]:
    documents, questions = {}, {}
    for page in sorted(folder.glob(LANGUAGES[language])):
        for id, heading, body in SECTION.findall(page.read_text(encoding="utf-8")):
            if text := readable_text(body):
                documents[id], question = text, readable_text(heading)
                is_tuning = zlib.crc32(id.encode()) % 2 == 0
                if re.search("[?\uff1f]", question) and is_tuning == (part == "tuning"):
                    questions[id] = question
    return documents, questions


def trials(part: str, folder: Path) -> Iterator[tuple[str, str, Texts, Texts]]:
    """Each row and column of the table, with its documents and questions."""
    for language in LANGUAGES:
        yield "A fact, asked in other words", language, *facts(part, language)
        yield "An id among 60 like it", language, *orders(part, language)
        documents, questions = faq(folder, part, language)
        yield "The Debian FAQ", language, documents, questions
        other = faq(folder, part, "Korean" if language == "English" else "English")[0]
        yield "The FAQ in another language", language, other, questions


def written(documents: Texts, scratch: str) -> Path:
    """The same documents get the same folder, and so are embedded once."""
    folder = Path(scratch, str(zlib.crc32(str(documents).encode())))
    folder.mkdir(exist_ok=True)
    for name, text in documents.items():
        (folder / f"{name}.txt").write_text(text, encoding="utf-8")
    return folder


async def main(part: str, embedder_name: str, faq_folder: Path) -> None:
    embedder, rows = resolve_embedder(embedder_name), {}
    with tempfile.TemporaryDirectory() as scratch:
        for row, _, documents, questions in trials(part, faq_folder):
            folder = written(documents, scratch)
            async with Index(folder / ".index.db", embedder) as index:
                await index.update(folder)
                asked = {name: text for name, text in questions.items() if name in documents}
                found = {name: await index.search(text, 3) for name, text in asked.items()}
            first, in_three = (
                sum(f"{name}.txt" in [p.source for p in best[:k]] for name, best in found.items())
                for k in (1, 3)
            )
            rows.setdefault(row, []).append(f"{first} ({in_three}) of {len(found)}")
    print(f"| First (in the first three) | {' | '.join(LANGUAGES)} |\n{'| --- ' * 4}|")
    for row, cells in rows.items():
        print(f"| {row} | {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--part", choices=["tuning", "held out"], default="held out")
    parser.add_argument("--embedder", default="local")
    parser.add_argument("--faq", type=Path, default=Path("/usr/share/doc/debian/FAQ"))
    args = parser.parse_args()
    if not all(any(args.faq.glob(pages)) for pages in LANGUAGES.values()):
        parser.error(f"{args.faq} lacks the FAQ in one of the three languages")
    asyncio.run(main(args.part, args.embedder, args.faq))
