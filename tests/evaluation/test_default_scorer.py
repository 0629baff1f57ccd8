"""Ordinary answers, model-labelled. Each line is the expected answer, then answers to score."""
# ruff: noqa: E501, RUF001

import json
import unicodedata

import pytest

from fourfold.evaluation import contains
from fourfold.evaluation.scorers import auto

RIGHT = """
42 | 答案是42。 | 총42개입니다. | 答案是４２。 | **42** | It is 42, not 41. | 41이 아니라 42입니다.
42 | The answer is 42, because 6 * 7. | The answer is 6 * 7 = 42. | 42 (6 times 7).
42 | 정답은 42입니다. 6에 7을 곱했습니다. | Answer: 42\\nIt took 3 steps. | 42입니다. 41은 아닙니다.
42 | The answer is 41. Wait, it is 42. | The answer is not 41. It is 42. | (42) | _42_
42. | The answer is 42.
1222 | 一共1,222元。 | 一共1，222元。 | 총₩1,222입니다.
-5 | 气温是-5度。 | 气温是零下5度。 | 영하 5도입니다. | It is minus 5. | 结果是负5。
5 | 3月-5月 | It is 10 minus 5 | 重5千克 | 5만큼 큽니다
35000 | 3만 5천 원입니다. | 一共3.5万元。 | 3万5000 | 35 thousand
125000000 | 1억 2천 500만 원 | 1亿2500万 | $125 million
0.75 | 4分之3 | 3/4 or 0.75
2,5 | It is 2.5. | It is 2,5.
1.234,5 | 1,234.5
0,125 | 0.125
1 250 000 | 1250000
(3) | It is -3. | It is (3).
Paris | Paris. | **Paris** | "Paris" | The answer is Paris. | It's Paris! | 정답은 Paris입니다.
Paris | Paris is the capital of France. | The capital is Paris. It lies on the Seine. | 答案是Paris。
Paris | Paris, not Lyon. | It is not Lyon but Paris. | Paris, France | In Paris. | No, it is Paris.
Paris | Lyon is big. Nice is warm.\\n\\n**Final answer:**\\nParis | The answer is not Lyon. It is Paris.
Paris | - Paris | * Paris | Probably Paris. | The capital is Paris. Anything else?
Paris. | paris | The answer is *Paris*.
Shakespeare | Shakespeare wrote it. | It was written by Shakespeare.
Washington, D.C. | The capital is Washington, D.C.
not guilty | The verdict was not guilty.
O’Brien | It was O'Brien.
C++ | It is written in C++.
5 kg | It weighs 5kg.
B | The answer is B, a mammal. | (B) | B) a mammal | B is correct. | Option B. | 정답은 B입니다. | 选B。
no | No. | No, it is not. | The answer is no.
서울 | 정답은 서울입니다. | 서울이에요. | 수도는 **서울**이다. | 서울이 수도입니다. | 서울에 있습니다.
서울 | 정답: 서울 | 부산이 아니라 서울입니다. | 정답은 부산이 아니라 서울입니다. | 정답은 '서울'입니다.
세종 대왕 | 세종대왕이 만들었습니다.
北京 | 北京。 | 答案是北京。 | 北京是中国的首都。 | 不是上海，而是北京。 | 首都位于北京市。 | 答案：“北京”
尼罗河 | 非洲最长的河是尼罗河。
是 | 是的。 | 答案：是
"""
WRONG = """
42 | The answer is 142. | Take the A42. | It is not 42. | 不是42。 | 42가 아닙니다. | 41 or 42
42 | 41或42 | The answer is 41, from 42 - 1. | 42, or rather 43 | The answer is 42. No, 43. | 4.2
222 | 一共1,222元。 | 총1,222개 | A1,222
5 | 气温是-5度。 | 영하 5도 | 5万元 | 약2.5개 | 5 million
0,125 | 125
2,5 | It is 25. | It is 5.
Paris | The answer is Lyon. | It is not Paris. | It isn't Paris. | Paris is not the capital.
Paris | Paris or Lyon. | Paris, Lyon or Nice | Paris, Lyon and Nice | Lyon, Paris | Is it Paris?
Paris | Lyon is larger than Paris. | I don't think it is Paris. | Lyon, not Paris. | Parisian
Paris | Paris is big, but the capital is Lyon. | The answer is Lyon, while Paris is larger.
Paris | It is Paris. Actually, it is Lyon. | The answer is Paris. Sorry, Lyon. | Paris Hilton
Paris | Let me see. Paris is one city. Lyon is the one. | Paris is wrong; it is Lyon.
York | New York | It is New York.
toxic | It is non-toxic.
no | I do not know. | I have no idea. | Yes, there is no doubt. | Yes and no.
A | The answer is B, a mammal. | It is a mammal. | A mammal. | A and B | A/B
C | C++ | C# | It is C++.
x+1 | x+1+y | 2*x+1
1, 2 | 1, 2, 3
* | anything
서울 | 서울이 아닙니다. | 서울이 아니라 부산입니다. | 서울대학교입니다. | 남서울입니다. | 서울 또는 부산
서울 | 부산이 서울보다 큽니다. | 서울과 부산입니다. | 정답은 서울이 아닌 부산입니다. | 서울인지 모르겠습니다.
인도 | 정답은 인도네시아입니다.
北京 | 答案是南京。 | 不是北京。 | 答案不是北京，是上海。 | 北京或上海 | 是北京大学。 | 上海比北京大。
印度 | 答案是印度尼西亚。
俄罗斯 | 答案是白俄罗斯。
是 | 不是。 | 答案是否。
"""


def pairs(table):
    rows = (line.replace("\\n", "\n").split(" | ") for line in table.strip().splitlines())
    return [(answer, expected) for expected, *answers in rows for answer in answers]


def test_right_answers_are_right():
    assert [pair for pair in pairs(RIGHT) if not auto(*pair)] == []
    assert auto(unicodedata.normalize("NFD", "정답은 서울입니다."), "서울")


def test_published_solutions_are_right_for_their_own_answer_alone(shared_data):
    for line in (shared_data / "tasks/gsm8k.jsonl").read_text("utf-8").splitlines():
        solution, answer = map(json.loads(line).get, ("solution", "answer"))
        assert auto(solution, answer) and not auto(solution, f"{answer}1")


def test_wrong_answers_are_wrong():
    assert [pair for pair in pairs(WRONG) if auto(*pair)] == []


@pytest.mark.parametrize(
    ("answer", "expected", "is_there"),
    [
        ("수도는 서울입니다.", "서울", True),
        ("中国的首都北京很大。", "北京", True),
        ("首都是Paris。", "paris", True),
        ("共18个", "18", True),
        ("共-18个", "18", False),
        ("인도네시아입니다.", "인도", False),
    ],
)
def test_contains_needs_no_spaces_in_korean_and_chinese(answer, expected, is_there):
    assert contains(answer, expected) is is_there
