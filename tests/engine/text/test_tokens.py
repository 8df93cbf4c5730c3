"""A pack's token count, and the estimate that stands in for it, against real tokenizers."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer

from worlddb.models.counting import cached_tokenizer, token_counter
from worlddb.models.files import DEFAULT_MODEL, hub_files
from worlddb.text.tokens import estimate_tokens

ENGLISH = (
    "I moved to the coast last week, and the flat is still full of boxes. My sister is coming on Friday to help me "
    "paint the kitchen. We haven't picked a colour yet, but she thinks that something warm would suit the light."
)
SAMPLES = {
    "english": ENGLISH,
    "code": "def total(rows):\n    return sum(row['unitPrice'] * row.qty for row in rows if row.id != -1)\n",
    "dates": "2026-06-08T09:00+02:00, 14/03/1998, 3.14159265, +44 20 7946 0958",
    "hex": random.Random(1).randbytes(200).hex(),
    "chinese": "备用电池放在三号仓库，钥匙在前台的抽屉里。",
    "japanese": "予備の鍵は倉庫にあるので、明日の朝に取りに行きます。",
    "korean": "창고 열쇠는 안내 데스크 서랍에 있습니다.",
    "russian": "Запасной ключ лежит на складе, в верхнем ящике стола.",
    "emoji": "🎉🎉 👍🏽 ❤\ufe0f 🇳🇴 🦊",
}


@pytest.fixture(scope="module")
def count():
    tokenizers = [Tokenizer.from_file(str(path)) for path in (cached_tokenizer(), hub_files(DEFAULT_MODEL).tokenizer)]
    for tokenizer in tokenizers:
        tokenizer.no_padding()
        tokenizer.no_truncation()
    return lambda text: max(len(each.encode(text, add_special_tokens=False).ids) for each in tokenizers)


@pytest.mark.parametrize("kind", SAMPLES)
def test_the_estimate_is_on_the_safe_side(count, kind):
    assert count(SAMPLES[kind]) <= estimate_tokens(SAMPLES[kind]) <= 2 * count(SAMPLES[kind])


def test_little_is_wasted_on_english(count):
    assert estimate_tokens(ENGLISH) <= 1.25 * count(ENGLISH)


def test_edges():
    assert [estimate_tokens(text) for text in ("", "a", "\n", "\ud800")] == [0, 1, 1, 1]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.text("thE '1\n.é电") | st.text(), min_size=2, max_size=2))
def test_lines_add_up(lines):
    assert estimate_tokens("\n".join(lines)) <= sum(map(estimate_tokens, lines)) + 1


@pytest.mark.parametrize("length", [3998, 3999, 4000, 4001, 5000])
def test_the_dearest_bytes_cost_a_token_each_at_any_length(length):
    assert estimate_tokens("7" * length) == length


@pytest.fixture(scope="module")
def gpt2():
    tokenizer = Tokenizer.from_file(str(cached_tokenizer()))
    return lambda text: len(tokenizer.encode(text).ids)


@settings(max_examples=400)
@given(st.text("th E's1\n.é电\xa0\t\r[") | st.text() | st.sampled_from(list(SAMPLES.values())))
def test_the_counter_gives_gpt2s_count(gpt2, text):
    assert token_counter()(text) == gpt2(text)


@pytest.mark.parametrize(
    "text", [ENGLISH[:70], "Der Ersatzschlüssel liegt oben in der Schublade", SAMPLES["chinese"], SAMPLES["korean"]]
)
def test_a_pack_fills_its_budget_and_never_overruns_it(db, gpt2, text):
    db.world("a").add([f"{text} {n}" for n in range(100)], at="2026-01-01")
    recall = db.world("a").recall(text, max_tokens=1500)
    assert 0.95 * 1500 < gpt2(recall.text) == recall.tokens <= 1500
