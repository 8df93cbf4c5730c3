"""The analyser: what a query finds in each script, and the bulk path against the plain one."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from worlddb.text import term_counts, words
from worlddb.text.term_counts import count_terms, count_terms_compiled, count_terms_plainly, term_hashes
from worlddb.text.words import ANALYZER_VERSION, query_terms, terms

AWKWARD = "aAsStn1 _-'’´.=<\n\0\ud800\u0301\u0338\u0345\u200d\ufe0f\xadéİßΣ™½电池のｶﾞ한\u1100\u1161กำ้नि👍🏽🇳🇴"
TEXTS = st.lists(st.text(AWKWARD, max_size=20) | st.text(max_size=20), max_size=5)


def plain_counts(texts):
    rows = Counter((hashed, doc) for doc, text in enumerate(texts) for hashed in term_hashes(terms(text)).tolist())
    return sorted((*row, min(count, 255)) for row, count in rows.items()), [len(terms(text)) for text in texts]


def bulk_counts(texts):
    hashes, offsets, docs, counts, lengths = plain = count_terms(texts)
    for ours, twins in zip(plain, count_terms_compiled(texts), strict=True) if texts else ():
        assert (ours.dtype, ours.tolist()) == (twins.dtype, twins.tolist())
    hashes = hashes.repeat(np.diff(offsets))
    assert [each.dtype for each in (hashes, docs, counts, lengths)] == [np.uint64, np.uint32, np.uint8, np.uint32]
    return list(zip(hashes.tolist(), docs.tolist(), counts.tolist(), strict=True)), lengths.tolist()


@pytest.mark.parametrize(
    ("document", "query"),
    [
        ("She was running late", "runs"),
        ("Nia’s keys", "NIA"),
        ("James's keys", "James'"),
        ("O’Brien", "o'brien"),
        ("à l'hôtel", "hotel"),
        ("Cafe\u0301 in Łódź", "café lodz"),
        ("Straße in İstanbul", "STRASSE istanbul"),
        ("ＡＸ－４１", "AX-41"),
        ('book(seat="14C")', "14c"),
        ("set max_retry_count", "max_retry_count"),
        ("set max_retry_count", "retry"),
        ("Acme™ ware\xadhouse", "acme warehouse"),
        ("great👍🏽job❤\ufe0f", "👍 ❤"),
        ("🇸🇪🇳🇴", "🇳🇴"),
        ("Ключ на складе", "КЛЮЧ"),
        ("备用电池放在三号仓库", "电池"),
        ("予備の鍵は倉庫にある", "鍵"),
        ("予備のUSBケーブル", "usbの ｹｰﾌﾞﾙ"),
        ("창고 열쇠는 여기", "열쇠"),
        ("กุญแจอยู่ในโกดัง", "โกดัง"),
        ("ກະແຈຢູ່ໃນສາງ", "ສາງ"),
        ("សោនៅក្នុងឃ្លាំង", "ឃ្លាំង"),
        ("သော့ကဂိုဒေါင်ထဲမှာ", "ဂိုဒေါင်"),
        ("<|endoftext|>left\0right\ud83dend", "endoftext right end"),
    ],
)
def test_every_term_of_the_query_is_found(document, query):
    assert query_terms(query)
    assert set(query_terms(query)) <= set(terms(document))


@pytest.mark.parametrize(
    ("document", "query"),
    [
        ("电话在桌上", "电池"),
        ("ゲーム", "ケー"),
        ("мой", "мои"),
        ("काम", "कम"),
        ("14B", "14C"),
        ("🇳🇴", "🇴🇲"),
        ("we'll", "well"),
    ],
)
def test_a_near_miss_shares_no_term(document, query):
    assert not set(query_terms(query)) & set(terms(document))


@pytest.mark.parametrize("word", ["हिन्दी", "مَكْتَب", "שָׁלוֹם"])
def test_marks_stay_inside_a_word(word):
    assert [len(term) for term in terms(word)] == [len(word)]


def test_a_stack_of_marks_is_cut_short_and_a_row_of_emoji_is_not():
    assert terms("ж" + "\u0301\u0316" * 5_000) == ["ж" + "\u0316" * 15 + "\u0301" * 15]
    assert terms("🦊" * 50) == ["🦊"] * 50


def test_a_document_keeps_order_repeats_and_stop_words():
    assert terms("The cats don't see the cat's toy") == ["the", "cat", "dont", "see", "the", "cat", "toy"]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("Where did the cats see a cat?", ["cat", "see"]),
        ("to be or not to be", ["to", "be", "or", "not"]),
        ("Will it rain in May?", ["rain", "may"]),
        ("What did Will tell us?", ["will", "tell"]),
        ("Will's IT job in the US", ["will", "it", "job", "us"]),
        ("A dose of vitamin D", ["dose", "vitamin", "d"]),
        ("Is it in Bay A?", ["bay", "a"]),
        ("WHERE IS THE KEY", ["key"]),
        ('-key* and "title:(', ["key", "titl"]),
        ("?! ", []),
    ],
)
def test_query_terms(query, expected):
    assert query_terms(query) == expected


def test_hashes_change_only_with_the_version():
    assert (ANALYZER_VERSION, term_hashes(["a"]).tolist()) == (2, [3405396810240292928])


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(TEXTS)
def test_the_bulk_path_equals_the_plain_one(texts):
    assert bulk_counts(texts) == plain_counts(texts)
    for text in texts:
        assert set(query_terms(text)) <= set(terms(text))


def test_counts_saturate_and_lengths_do_not():
    rows, lengths = bulk_counts(["", "echo " * 256])
    assert [row[1:] for row in rows] == [(1, 255)]
    assert lengths == [0, 256]


def test_threads_agree_while_the_cache_turns_over(monkeypatch):
    monkeypatch.setattr(term_counts._piece_hashes, "_entries_max", 50)
    chance = random.Random(1)
    batches = [["".join(chance.choices("abeings é电", k=80)) for _ in range(40)] for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(bulk_counts, batches)) == list(map(plain_counts, batches))
    assert len(term_counts._piece_hashes) <= 50 + 8


def test_a_large_batch_with_more_pieces_than_the_first_table_holds():
    texts = [f"Word{n} l'hôtel{n % 7} 备用电池 {'again ' * (n % 300)}" for n in range(6000)] + ["", " ", "'"]
    for ours, twins in zip(count_terms(texts), count_terms_plainly(texts), strict=True):
        assert ours.tolist() == twins.tolist()


def test_ascii_is_split_as_any_script_is():
    seeded = random.Random(0)
    for _ in range(2000):
        text = "".join(seeded.choices(["t", "s", "ll", "Don", "7", "'", "'", chr(seeded.randrange(128))], k=8))
        assert [word for units, _ in words._runs(text) for word in units] == [
            word for units, _ in words._runs_in_any_script(text) for word in units
        ]


def test_an_irregular_form_is_its_word():
    assert terms("Saw the children; bought, gone") == terms("sees the child; buying, go")


def test_a_long_text_gives_the_same_terms_in_stretches_and_when_hashed_ahead():
    seeded = random.Random(0)
    texts = ["".join(seeded.choices(AWKWARD, k=size)) for size in (40_000, 5000, 10)] + ["a" * 9000]
    expected = [each.tolist() for each in count_terms_compiled(texts)]
    assert [each.tolist() for each in count_terms_plainly(texts)] == expected
    kept = term_counts.hash_ahead(texts)
    assert len(kept) == 4 and [each.tolist() for each in count_terms_plainly(texts)] == expected
    del kept
    assert not any(text in term_counts._ahead for text in texts)
