"""What an index file must not hold, also one that an earlier version made. No secret is real."""

import json
import random
import re
import shutil
from pathlib import Path

from retrieval_helpers import Words, pdf, write

from fourfold.tools.retrieval import Index

KEY = "-----BEGIN PRIVATE KEY-----\nbWFkZSB1cCBrZXk\n"


def on_disk(index):
    return b"".join(file.read_bytes() for file in index.path.parent.glob("index.db*")).lower()


async def test_secrets_are_left_out_unless_they_are_listed(tmp_path):
    secrets = {
        "secrets/database.txt": "bWFkZSB1cCBrZXk",
        "deploy.txt": KEY.encode("utf-16"),
        "deploy.pdf": pdf(KEY.replace("\n", " ")),
        "accounts.jsonl": json.dumps({"text": "The robot.", "private_key": KEY}),
    }
    folder = write(tmp_path / "docs", secrets | {"secrets.md": "Keep them safe."})
    (folder / "link.txt").symlink_to("secrets/database.txt")
    index = Index(tmp_path / "index.db", Words())
    for allowed in ([], ["deploy.*"], []):
        report = await index.update(folder, allow_secrets=allowed)
        taken = {"deploy.txt", "deploy.pdf"} if allowed else set()
        assert report.left_out.keys() == {*secrets, "link.txt"} - taken and not report.failed
        assert (b"zsb1ccbrzxk" in on_disk(index)) == bool(allowed)


async def test_no_deleted_word_stays_in_the_file(tmp_path):
    """Over many updates, since SQLite leaves copies behind only as it moves rows between pages."""
    chance, index, words = random.Random(0), Index(tmp_path / "index.db", Words()), {}
    for _ in range(6):
        for number in chance.sample(range(300), 150):
            count = chance.choice([1, 5, 40, 200])
            words[f"{number}.txt"] = " ".join(
                f"{chance.getrandbits(48):012x}zq9" for _ in range(count)
            )
            write(tmp_path / "docs", {f"{number}.txt": words[f"{number}.txt"]})
        await index.update(tmp_path / "docs")
        kept = {word[-11:].encode() for text in words.values() for word in text.split()}
        assert set(re.findall(rb"[0-9a-f]{8}zq9", on_disk(index))) == kept


async def test_an_index_of_the_first_release_is_searched_updated_and_cleaned(tmp_path):
    """It was made with `Words` from these files, and from one with a password that was deleted."""
    files = {
        "leave.md": "# Leave\nEveryone has 28 days of paid vacation.",
        "refund.txt": "환불은 14일 이내에 신청합니다.",
        "faq.jsonl": '{"id": 7, "text": "The building opens at seven.", "floor": 2}',
        "deploy.txt": KEY,
    }
    made = Path(__file__).with_name("fixtures") / "index-1.sqlite"
    index = Index(shutil.copy(made, tmp_path / "index.db"), Words())
    [best] = await index.search("Which building?", 1)
    assert (best.source, best.id, best.fields["floor"]) == ("faq.jsonl", "7", 2)
    assert on_disk(index) == made.read_bytes().lower()
    assert b"7zk4mxw9trb2" in on_disk(index) and b"zsb1ccbrzxk" in on_disk(index)

    report = await index.update(write(tmp_path / "docs", files | {"new.txt": "Kettles cost 35."}))
    assert (report.added, len(report.unchanged), report.embedded) == (["new.txt"], 3, 1)
    assert (await index.search("환불", 1))[0].source == "refund.txt"
    assert b"7zk4mxw9trb2" not in on_disk(index) and b"zsb1ccbrzxk" not in on_disk(index)
