"""Passages cover the text, fit the limit, and end at sentences where they can."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import worlddb
from worlddb.text.passages import PASSAGE_BYTES, last_sentence, split_passages, split_sentences, split_to_fit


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


@given(st.text("ab .电\n", max_size=900), st.integers(24, 200))
def test_passages_that_are_cut_to_fit_cover_the_text(text, limit):
    passages = [text[start:end] for start, end in split_to_fit(text, lambda passage: len(passage) <= limit)]
    assert "".join(passages) == text and all(len(passage.strip()) <= limit for passage in passages)


@pytest.mark.parametrize(
    ("options", "filler"),
    [({"embedder": "multilingual"}, "On day 17 we met at 9:45, ate, and left. " * 14), ({}, "7,1;2:9. " * 63)],
)
def test_a_model_reads_the_end_of_a_message_that_is_over_its_limit(path, options, filler):
    texts = [filler + ending for ending in ("My dog is allergic to chicken.", "The invoice is overdue.")]
    assert all(len(split_passages(text)) == 1 for text in texts)
    with worlddb.open(path, sync=False, **options) as db:
        db.world("a").add(texts)
        for text, question in zip(texts, ("What can't my pet eat?", "Which bill is late?"), strict=True):
            best, other = db.world("a").search(question, lanes=["vectors"])
            assert best.text == text and best.score > other.score + 0.02
        assert db.verify().ok
