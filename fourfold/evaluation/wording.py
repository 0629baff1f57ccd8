"""What an answer in English, Korean or Chinese asserts, as far as its words alone can tell.

A mention is not an assertion: "not Paris" and "Paris or Lyon" both hold the word. Where the words
leave doubt, nothing is asserted, so that an evaluation errs on the low side.
"""
# ruff: noqa: RUF001

from __future__ import annotations

from decimal import Decimal

import regex

from fourfold.evaluation.numbers import SPACED, Number, numbers_in

_IT = "\0"  # Stands for the expected text, so that its own words and marks are not parsed.

_KOREAN_ENDINGS = (  # A form of "to be", or particles up to the end of the word.
    r"입니|이었|였|이?라[고는]|이?(?:다|요|에요|예요|야|죠|지요|네요|며|고|므로|지만)\b"
    r"|(?:[은는이가을를의에와과도만로임일시]|으로|에서|에게|부터|까지|인데|보다|이?나){0,3}\b"
)
_CHINESE_BEFORE = "是为為叫做作在于於即选選由到自有属称的了"
_CHINESE_AFTER = "的了是为為市省啊呀吧呢"
_LOOSE_JOINT = regex.compile(  # Where a space may stand or not: "5 kg", "a, b" and "서울 특별시".
    r"(?<=\d) ?(?=\p{L})|(?<=\p{L},) ?|(?<=[\p{Han}\p{Hangul}]) | (?=[\p{Han}\p{Hangul}])"
)

_ANNOUNCEMENT = regex.compile(
    r"(?i)(?:\banswer(?: is\b| would be\b| ?:)|\b정?답(?:은| ?[:：])|答案?(?:[是为為]|[:：])"
    r"|(?m:^####)(?= *[-$\d]))[\s:：]*"
)
_SENTENCE_END = regex.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n")
_CLAUSE_END = regex.compile(
    r"(?i),(?!\d{3})|[;，；—]|\b(?:but|because|since|which)\b|而是|因为|(?<=아니라|아니고|아닌)"
)
_ASIDE = regex.compile(r"[(（][^()（）]*[)）]")
_EMPHASIS = regex.compile(r"(?<![\w*])([*_])(\S[^*_\n]*?)\1(?![a-zA-Z\d])|[`\"“”「」『』《》]")

_SECOND_THOUGHT = regex.compile(
    r"(?i)\b(?:wait|actually|or rather|correction|sorry)\b|\bno[,.]"
    r"|아니[,요]|사실은|不对|其实|等等，"
)
_CONTRAST = regex.compile(r"(?i)\b(?:but|however)\b|지만|그러나|但|不过|而是")
_CHOICE = regex.compile(r"(?i)\b(?:or|either|whether)\b|또는|혹은|아니면|거나|或|还是|[?？]")
_DOUBT = regex.compile(
    r"(?i)\b(?:not|no|never|neither|nor|cannot|wrong|incorrect|except|if)\b|n't\b"
    r"|아[니닙닌님냐닐]|않|없|모[르릅]|틀[린렸립]|不|没|[并而绝]非|错|如果"
)
_ONE_OF_SEVERAL = regex.compile(
    rf"(?i)(?:\b(?:than|and|unlike|instead of) (?:the )?|\S ?[&/+*^、] ?|\w-|[와과나] ){_IT}"
    rf"|{_IT}(?: and\b| ?[&/+*^、#]|[-'.]{SPACED}|보다|[와과]|이?나\b)"
)
_LONGER_NAME = regex.compile(
    r"\b(?!(?:The|An?|In|On|At|By|To|From|Is|Yes|No|So|Well|Option|\w+ly)\b)(?<!')"
    rf"\p{{Lu}}\w*,? {_IT}|{_IT} \p{{Lu}}|{_IT}, \p{{Lu}}\w* and\b"
)
_EVERYDAY_WORD = regex.compile(r"(?i)[a-z]|yes|no")
_GOES_ON = regex.compile(rf"{_IT} (?!is\b){SPACED}")

_DENIED_BEFORE = regex.compile(r"(?i)(?<=(?:\bnot|n't|不是|并非|不等于) ?)")
_DENIED_AFTER = regex.compile(r"\p{Hangul}{0,3} 아[니닙닌님냐]")
_OR = regex.compile(r"(?i)\S{0,3} ?(?:or|또는|혹은|아니면|이?나|或者?|还是) ?")


def mention(text: str, *, whole: bool) -> regex.Pattern[str]:
    """Finds the text where it is not part of a longer word or number.

    Chinese does not show where a word ends. With `whole`, a word counts only between characters
    that seldom continue one.
    """
    before, after = rf"(?<!{SPACED})", rf"(?!{SPACED})"
    if text[:1].isdigit():
        before += rf"(?<!\.|\d,|(?<!{SPACED})-)"
    elif regex.match(r"\p{Hangul}", text):
        before = r"(?<!\p{Hangul})"
    elif regex.match(r"\p{Han}", text):
        before = rf"(?<![^\P{{Han}}{_CHINESE_BEFORE}])" if whole else ""
    if text[-1:].isdigit():
        after += r"(?![.,]\d|[万亿만억])"
    elif regex.match(r"\p{Hangul}", text[-1:]):
        after = rf"(?={_KOREAN_ENDINGS}|\P{{Hangul}})"
    elif regex.match(r"\p{Han}", text[-1:]):
        after = rf"(?![^\P{{Han}}{_CHINESE_AFTER}])" if whole else ""
    body = r"\s?".join(regex.escape(piece) for piece in _LOOSE_JOINT.split(" ".join(text.split())))
    return regex.compile(before + body + after, regex.IGNORECASE)


def without_emphasis(text: str) -> str:
    return _EMPHASIS.sub(lambda found: found[2] or "", text.replace("**", ""))


def asserts(answer: str, expected: str) -> bool:
    """Whether the answer gives the expected text as its conclusion."""
    marked = mention(expected, whole=True).sub(_IT, answer.replace(_IT, ""))
    if announced := _announced(marked):
        return _is_asserted(announced, expected, clauses=1)
    sentences = _sentences(marked)
    is_taken_back = any(map(_takes_back, sentences[1:]))
    concluding = sentences[-1:] if is_taken_back else sentences[:1] + sentences[-1:]
    return any(
        _is_asserted(sentence, expected) and not _takes_back(sentence.rpartition(_IT)[2])
        for sentence in concluding
    )


def asserted_number(answer: str) -> Decimal | None:
    """The number that the answer announces, or else the last one that it does not deny."""
    announced = _CLAUSE_END.split(_announced(answer), maxsplit=1)[0]
    for text in (_ASIDE.sub(" ", announced), _without_last_aside(answer), answer):
        if found := [n for n in numbers_in(text) if not _is_denied(n, text)]:
            last = found[-1]
            is_choice = len(found) > 1 and _OR.fullmatch(text, found[-2].end, last.start)
            return None if is_choice and found[-2].value != last.value else last.value
    return None


def _without_last_aside(answer: str) -> str:
    """As in "42 (6 times 7)."; earlier brackets are part of the working."""
    return regex.sub(rf"{_ASIDE.pattern}[\s.。]*+$", "", answer)


def _is_denied(number: Number, text: str) -> bool:
    return bool(_DENIED_BEFORE.match(text, number.start) or _DENIED_AFTER.match(text, number.end))


def _sentences(text: str) -> list[str]:
    return [sentence for part in _SENTENCE_END.split(text) if (sentence := part.strip())]


def _announced(answer: str) -> str:
    """The sentence after the last "the answer is", unless it is withdrawn or a denial."""
    _, *rests = _ANNOUNCEMENT.split(answer)
    if not rests or _SECOND_THOUGHT.search(rests[-1], 1):
        return ""
    sentence = "".join(_sentences(rests[-1])[:1])
    is_denial = regex.match(r"(?i)not\b|\S+ 아[니닙]", sentence)
    return "" if is_denial else sentence


def _takes_back(text: str) -> bool:
    return bool(_SECOND_THOUGHT.search(text) or _CONTRAST.search(text))


def _is_asserted(sentence: str, expected: str, clauses: int | None = None) -> bool:
    if _CHOICE.search(sentence) or _ONE_OF_SEVERAL.search(sentence):
        return False
    if expected[0].isupper() and _LONGER_NAME.search(sentence):
        return False
    if "," in expected and regex.search(f", ?{_IT}|{_IT},", sentence):  # A longer list.
        return False
    if _EVERYDAY_WORD.fullmatch(expected):  # As in "a mammal" and "no idea".
        sentence = _GOES_ON.sub(" ", sentence)
    parts = _CLAUSE_END.split(sentence)[:clauses]
    return any(_IT in clause and not _DOUBT.search(clause) for clause in parts)
