"""The default embedder. The documents, the questions and their answers are model-labelled."""
# ruff: noqa: RUF001

import asyncio
import json
import runpy
import subprocess
import sys
import unicodedata

import pytest
from retrieval_helpers import write
from running import ROOT, environment
from support import unavailable

from fourfold import ConfigurationError
from fourfold.tools.retrieval import Index, LocalEmbedder

DOCUMENTS = {
    "en/leave.md": "Everyone has 28 days of paid vacation a year.",
    "en/laptop.md": "Report a stolen laptop to the help desk within one hour.",
    "en/errors.md": "E4711 means that the disk is full.",
    "en/more-errors.md": "E4712 means that the disk is slow.",
    "ko/refund.md": "# 환불\n상품을 받은 날부터 14일 이내에 고객센터로 신청하시면 환불이 됩니다.",
    "ko/delivery.md": "주문하신 상품의 배송은 보통 사흘이 걸리며, 제주도는 이틀이 더 걸립니다.",
    "ko/password.md": "비밀번호를 잊으셨다면 로그인 화면에서 재설정을 누르세요.",
    "ko/library.md": unicodedata.normalize("NFD", "도서관에서는 책을 다섯 권까지 빌려 드립니다."),
    "zh/refund.md": "# 退款\n收到商品后十四天内可以联系客服申请退款，款项将原路退回。",
    "zh/delivery.md": "订单的配送通常需要三天，偏远地区的商品需要多等两天。",
    "zh/password.md": "如果忘记了密码，请在登录页面点击重置并查收邮件。",
    "zh/pets.md": "员工每周五可以带猫来办公室，使用VPN前请先登记。",
}
QUESTIONS = {
    "How long are my holidays?": "en/leave.md",
    "Someone took my computer": "en/laptop.md",
    "What is E4712?": "en/more-errors.md",
    "환불은 언제까지 가능한가요?": "ko/refund.md",
    "제주도까지 배송이 며칠 걸려요?": "ko/delivery.md",
    "비밀번호가 기억나지 않아요": "ko/password.md",
    "책은 얼마나 빌릴 수 있나요?": "ko/library.md",
    "怎么申请退款？": "zh/refund.md",
    "偏远地区多久能送到": "zh/delivery.md",
    "我的密码忘了怎么办": "zh/password.md",
    "猫": "zh/pets.md",
    "vpn": "zh/pets.md",
}


@pytest.fixture(scope="module")
def embedder():
    embedder = LocalEmbedder()
    try:
        asyncio.run(embedder.embed(["ready?"]))
    except ConfigurationError as error:
        unavailable(str(error))
    return embedder


def python(*args, cwd=None):
    command = [sys.executable, *args]
    return subprocess.run(command, env=environment(), cwd=cwd, capture_output=True, text=True)


async def test_english_korean_and_chinese_are_found(embedder, tmp_path):
    index = Index(tmp_path / "index.db", embedder)
    await index.update(write(tmp_path / "docs", DOCUMENTS))
    assert {q: (await index.search(q))[0].source for q in QUESTIONS} == QUESTIONS


async def test_the_vectors_are_those_of_the_reference_implementation(embedder):
    """Their first numbers, from sentence-transformers 6.3.0 on PyTorch 2.13.0."""
    expected = {
        "Where can I eat?": [0.07712, -0.08845, 0.07687, 0.05544],
        "밥은 어디서 먹나요?": [0.0888, -0.04713, 0.05917, 0.04662],
        "在哪里吃饭？": [0.13219, -0.04823, 0.06216, 0.0572],
    }
    vectors = await embedder.embed(list(expected))
    assert abs(vectors[:, :4] - list(expected.values())).max() < 1e-4


@pytest.mark.parametrize("language", ["English", "Korean", "Chinese"])
async def test_other_words_and_exact_ids_both_find_their_passage(embedder, tmp_path, language):
    ranking = runpy.run_path(str(ROOT / "benchmarks" / "ranking.py"))
    documents, ids = ranking["orders"]("tuning", language)
    index = Index(tmp_path / "index.db", embedder)
    await index.update(ranking["written"](documents, tmp_path))
    for questions, least in ((ids, 19), (ranking["facts"]("tuning", language)[1], 10)):
        found = [(await index.search(text, 1))[0].source for text in questions.values()]
        assert sum(map(str.__eq__, found, (f"{name}.txt" for name in questions))) >= least


async def test_an_index_stays_with_the_onnx_model_that_made_it(embedder, tmp_path):
    path, earlier_default = tmp_path / "index.db", "local:Xenova/all-MiniLM-L6-v2"
    await Index(path, earlier_default).update(write(tmp_path / "docs", DOCUMENTS))
    for unnamed in (None, embedder):
        index = Index(path, unnamed)
        assert {q: (await index.search(q))[0].source for q in QUESTIONS} == QUESTIONS
    with pytest.raises(ConfigurationError, match=f"built with {earlier_default}"):
        await Index(path, embedder.name).search("holidays")


async def test_weights_of_another_architecture_are_refused(tmp_path):
    config = {
        "config.json": '{"model_type": "mpnet"}',
        "model.safetensors": "",
        "tokenizer.json": "",
    }
    with pytest.raises(ConfigurationError, match="'mpnet', which runs only from an ONNX file"):
        await LocalEmbedder(write(tmp_path, config)).embed(["x"])


async def test_a_folder_without_a_model_is_explained(tmp_path):
    with pytest.raises(ConfigurationError, match=r"it has no onnx/model\.onnx"):
        await LocalEmbedder(tmp_path).embed(["x"])


def test_the_command_indexes_reports_and_searches(embedder, tmp_path):
    write(tmp_path / "docs", {**DOCUMENTS, "bad.pdf": "?", "x.txt": "zebras \x1b[2J graze"})
    done = python("-m", "fourfold", "index", "docs", "-q", "zebras", cwd=tmp_path)
    assert done.returncode == 1 and "could not read bad.pdf" in done.stderr
    assert "13 added" in done.stdout and r"zebras \x1b[2J graze" in done.stdout
    done = python("-m", "fourfold", "index", "-q", "怎么退款", "--json", cwd=tmp_path)
    assert json.loads(done.stdout)["results"][0]["source"] == "zh/refund.md"


def test_the_research_agent_answers_with_a_table(embedder):
    done = python(ROOT / "examples" / "research_agent.py")
    assert (done.returncode, done.stderr) == (0, "")
    rows = [line.strip("| ").split(" | ") for line in done.stdout.splitlines()]
    assert [row[2] for row in rows] == ["Source", "---", "leave.md", "expenses.md", "security.md"]
    assert "28 days" in rows[2][1]
