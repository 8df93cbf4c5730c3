"""Passages cover the text, fit the limit, and end at sentences where they can."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from worlddb.text.passages import PASSAGE_BYTES, last_sentence, split_passages, split_sentences


def passages(text, limit):
    return [text[start:end] for start, end in split_passages(text, limit)]


@pytest.mark.parametrize("text", ["", "One. Two.", "x" * PASSAGE_BYTES])
def test_short_text_is_one_passage(text):
    assert split_passages(text) == [(0, len(text))]


@pytest.mark.parametrize(
    "sentences",
    [
        ["Is it? ", "Yes!  ", "It is 3.5 m long."],
        ["1. Open it\n\n", "2. Close it"],
        ["It was 2024. ", "We left."],
        ["鍵はどこ？", "倉庫です。"],
    ],
)
def test_sentences(sentences):
    text = "".join(sentences)
    assert [text[start:end] for start, end in split_sentences(text)] == sentences


def test_whole_sentences_are_packed_together():
    assert passages("One here. Two here. Three here.", 24) == ["One here. Two here. ", "Three here."]


def test_a_long_sentence_is_cut_at_a_space_or_else_between_characters():
    assert passages("alpha bravo charlie delta", 14) == ["alpha bravo ", "charlie delta"]
    assert passages("备用电池放", 7) == ["备用", "电池", "放"]


@settings(derandomize=True, deadline=None, database=None)
@given(st.text("ab 1.?\n。电é🦊", min_size=1, max_size=200), st.integers(4, 40))
def test_passages_cover_the_text_within_the_limit(text, limit):
    found = passages(text, limit)
    assert "".join(found) == text
    assert all(0 < len(passage.encode()) <= limit for passage in found)


def test_the_last_sentence_is_the_last_of_all_the_sentences():
    seeded = random.Random(0)
    for _ in range(5000):
        text = "".join(seeded.choices(["a", "1", "202", ".", "?", "。", " ", " ", "\n"], k=seeded.randrange(9)))
        start = max((start for start, _ in split_sentences(text.rstrip())), default=0)
        assert last_sentence(text) == text[start:].strip()
