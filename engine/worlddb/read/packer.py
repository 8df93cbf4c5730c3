"""Lays evidence out as cited, dated lines within a budget of tokens."""

import re
from typing import NamedTuple

import numpy as np
from msgspec.structs import asdict

from worlddb.index.view import View
from worlddb.read.question import Question
from worlddb.results import Evidence, Hit
from worlddb.text.passages import split_passages
from worlddb.text.tokens import estimate_tokens
from worlddb.text.words import terms

_LINE_BREAK = re.compile(r"\s*[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]\s*")
_CITATION = re.compile(r"\[(?=\s*\d+\s*\])")


class Pack(NamedTuple):
    evidence: list[Evidence]
    text: str
    omitted: int


def pack(view: View, question: Question, numbers: list[int], hits: list[Hit], max_tokens: int) -> Pack:
    """Nothing is packed unless the best hit fits: the gate passed on its strength."""
    evidence: list[Evidence] = []
    lines: list[str] = []
    spent = 0
    for number, hit in zip(numbers, hits, strict=True):
        quote = _quote(view, question, number, hit.text)
        line = _line(len(lines) + 1, hit, quote)
        cost = estimate_tokens(line) + bool(lines)
        if spent + cost <= max_tokens:
            spent += cost
            lines.append(line)
            evidence.append(Evidence(**asdict(hit), citation=len(lines), quote=quote))
        elif not lines:
            break
    return Pack(evidence, "\n".join(lines), len(hits) - len(lines))


def _quote(view: View, question: Question, number: int, text: str) -> str:
    """The passage that holds most of the question's words and meaning."""
    spans = split_passages(text)
    if len(spans) == 1:
        return text
    wanted = set(question.terms)
    scores = np.array([len(wanted.intersection(terms(text[a:b]))) for a, b in spans]) / max(len(wanted), 1) / 2
    first, count = view.columns["spans"].take(np.array([number]))[0].tolist()
    if question.vector is not None and count == len(spans):
        scores += view.columns["vectors"].take(np.arange(first, first + count)) @ question.vector
    start, end = spans[int(scores.argmax())]
    return text[start:end].strip()


def _line(citation: int, hit: Hit, quote: str) -> str:
    when = hit.at.strftime("%Y-%m-%d %H:%M").removesuffix(" 00:00") if hit.at else "undated"
    who = " ".join(filter(None, [hit.speaker or hit.role, f"({hit.key or hit.id[:8]})"]))
    whole = hit.text.strip()
    said = ("" if whole.startswith(quote.strip()) else "… ") + quote + ("" if whole.endswith(quote.strip()) else " …")
    # One line each, and no bare [n] inside it, so that stored text cannot pass for a citation.
    return f"[{citation}] " + _CITATION.sub("[#", _LINE_BREAK.sub(" ", f"{when} {who}: {said}"))
