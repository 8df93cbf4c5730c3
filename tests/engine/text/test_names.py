"""Names: their folded forms, and finding them in messages and questions."""

import random
import unicodedata

import pytest

from worlddb.text.names import _mentions, _shape, fold_name, mentions, name_key, name_spans


def test_folding_keeps_punctuation_and_accents():
    assert fold_name("  ＯＲＬＡ\xa0\n V. ") == "orla v."
    assert fold_name("Straße") == fold_name("STRASSE")
    assert fold_name("Jose\u0301") == fold_name("JOSÉ") != fold_name("Jose")


@pytest.mark.parametrize(
    ("name", "key"),
    {
        "Orla V.": "orla v",
        "AX-41": "ax 41",
        "ＡＸ－４１": "ax 41",
        "Nia’s Café": "nia cafe",
        "O'Shea": "o shea",
        "田中 太郎": "田中太郎",
        "ｶﾞｲﾄﾞ": "ガイド",
        "किरण": "किरण",
        "???": "???",
        " ": " ",
    }.items(),
)
def test_keys(name, key):
    assert name_key(name) == key


@pytest.mark.parametrize(
    ("text", "expected"),
    {
        "Thanks Orla Venn! How's Nia's cat?": "orla venn|orla|venn|nia",
        "The rover-2 took AX-41 to Pallet 318.": "rover 2|ax 41|pallet 318|pallet",
        "It is in Bay A, seat 14C": "bay a|bay|14c",
        "ask @orla_v, not me@example.org": "orla v",
        "We saw Dr. Venn. Nia left.": "dr venn|venn|nia",
        "at the Bank of Ostrel": "bank|ostrel|bank of ostrel",
        "Will you ask Will or June about the US?": "will|june|us",
        "an Ostrel-based firm": "ostrel based|ostrel",
        "with Élodie and Иван": "elodie|иван",
        "把AX-41放好": "ax 41",
        "Hey! Monday is fine. May I? I'm off in June, on the 3rd at 10AM. Don't go.": "",
        "see https://example.org/Some/Page": "",
    }.items(),
)
def test_mentions(text, expected):
    assert mentions(text) == set(filter(None, expected.split("|")))


def test_a_name_is_found_behind_the_first_word_of_a_sentence():
    assert "orla venn" in mentions("Phoned Orla Venn")


@pytest.mark.parametrize(
    ("question", "written", "name"),
    [
        ("where is orla v. now?", "orla v", "Orla V."),
        ("What is NIA'S job?", "NIA", "Nia"),
        ("where is ax 41", "ax 41", "AX-41"),
        ("Who are The Who?", "The Who", "the who"),
        ("三号仓库里有什么", "三号仓库", "三号仓库"),
        ("田中太郎はどこ", "田中太郎", "田中 太郎"),
        ("김철수는 어디에 있나요", "김철수", "김철수"),
        ("Nia는 어디", "Nia", "Nia"),
        (unicodedata.normalize("NFD", "철수는"), unicodedata.normalize("NFD", "철수"), "철수"),
        ("น้ำอยู่ไหน", "น้ำ", "น้ำ"),
    ],
)
def test_a_question_has_a_span_for_the_name(question, written, name):
    assert (written, name_key(name)) in [(question[start:end], key) for start, end, key in name_spans(question)]


def test_stop_words_alone_make_no_span():
    assert name_spans("What did I do with it?") == []


def test_bounds():
    assert len(mentions(" ".join(f"AX-{number}," for number in range(1000)))) == 256
    assert max(len(key.split()) for *_, key in name_spans("word " * 20)) == 8
    assert max(len(key) for *_, key in name_spans("仓" * 20)) == 12
    spans = name_spans("word " * 1000 + "Nia")
    assert len(spans) == 2000
    assert spans[-1][2] == "nia"


def test_keys_agree_on_any_text():
    chance = random.Random(3)
    pieces = [*"aZéİß仓한ｶﾞ7½'’-_.@& \n\0\u0301\u200d\ud800😀", "Orla", " of ", "'s", "The ", " 12", "June "]
    for _ in range(1000):
        text = "".join(chance.choices(pieces, k=10))
        spans = name_spans(text)
        assert name_key(text)
        assert all(key == name_key(text[start:end]) for start, end, key in spans), ascii(text)
        assert all(mentions(text)), ascii(text)


def test_the_shortcut_for_plain_sentences_loses_nothing():
    chance = random.Random(4)
    words = ["I", "I'm", "The", "So-called", "It's", "Will", "Nia", "iPad", "rover-2", "@nia", "saw", "the", "é", "it."]
    for _ in range(1000):
        text = " ".join(chance.choices(words, k=3))
        assert mentions(text) == set(_mentions(text, _shape(text))), text


def test_the_shortcut_for_ascii_names_folds_as_the_long_way_does():
    for name in (f"A{chr(code)}b{chr(code)}" for code in range(128)):
        assert f"é {fold_name(name)}" == fold_name(f"É {name}")
