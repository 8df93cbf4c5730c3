"""The gate's rules, what a pack says that it lacks, and the gate in other languages and with other models."""

import random
from itertools import pairwise

import pytest

import worlddb
from worlddb.text.words import query_terms

# Model-labelled: memories, the questions that they answer, and questions that none does.
WORLDS = {
    "English": (
        ["I live in Hamburg.", "My dog is called Bruno.", "I am allergic to peanuts.", "My sister is a teacher."],
        ["Where do I live?", "What is my dog called?", "What am I allergic to?", "What is my sister's job?"],
        ["What is my blood type?", "How high is my salary?", "What is the weather on Mars?"],
    ),
    "German": (
        [
            "Ich wohne in Hamburg.",
            "Mein Hund heißt Bruno.",
            "Ich bin allergisch gegen Erdnüsse.",
            "Meine Schwester ist Lehrerin.",
        ],
        ["Wo wohne ich?", "Wie heißt mein Hund?", "Wogegen bin ich allergisch?", "Was macht meine Schwester?"],
        ["Was ist meine Blutgruppe?", "Wie hoch ist mein Gehalt?", "Wie ist das Wetter auf dem Mars?"],
    ),
    "Spanish": (
        ["Vivo en Sevilla.", "Mi perro se llama Bruno.", "Soy alérgico a los cacahuetes.", "Mi hermana es profesora."],
        ["¿Dónde vivo?", "¿Cómo se llama mi perro?", "¿A qué soy alérgico?", "¿En qué trabaja mi hermana?"],
        ["¿Cuál es mi grupo sanguíneo?", "¿Cuál es mi salario?", "¿Qué tiempo hace en Marte?"],
    ),
    "Chinese": (
        ["我住在上海。", "我的狗叫豆豆。", "我对花生过敏。", "我的姐姐是老师。"],
        ["我住在哪里？", "我的狗叫什么？", "我对什么过敏？", "我姐姐是做什么的？"],
        ["我的血型是什么？", "我的工资是多少？", "火星上的天气怎么样？"],
    ),
}
UNANSWERED = [
    *WORLDS["English"][2],
    "What is my shoe size?",
    "Which bank do I use?",
    "Who won the World Cup?",
    "What is my passport number?",
    "Which instrument do I play?",
    "How do volcanoes form?",
    "What car do I drive?",
    "When does my lease end?",
    "Which films do I like?",
]
CHAT = [
    ("user", "I bought new headphones for 120 euros."),
    ("assistant", "Good choice. They pair well with a Kindle or a phone."),
    ("user", "My flight to Osaka was cheap, and Marta came along on the trip."),
    ("assistant", "Enjoy it."),
]


def refused(world, question, **options):
    return world.recall(question, **options).reason == "NO_EVIDENCE"


def chat(db):
    db.world("a").add([{"role": role, "content": text} for role, text in CHAT], session="s")
    return db.world("a")


@pytest.mark.parametrize("options", [{}, {"embedder": "multilingual"}, {"embedder": None}], ids=str)
@pytest.mark.parametrize("language", WORLDS)
def test_four_memories_answer_and_refuse_in_any_language(path, language, options):
    memories, answered, unanswered = WORLDS[language]
    with worlddb.open(path, sync=False, **options) as db:
        world = db.world("a")
        world.add(memories)
        for memory, question in zip(memories, answered, strict=True):
            assert memory in world.recall(question).text, question
        assert [question for question in unanswered if not refused(world, question)] == []


def test_the_multilingual_model_answers_in_other_words_and_across_languages(path):
    with worlddb.open(path, embedder="multilingual", sync=False) as db:
        db.world("a").add(memories := WORLDS["German"][0])
    with worlddb.open(path, read_only=True) as db:
        for question in ("Welches Haustier habe ich?", "What is my dog called?", "我的狗叫什么？"):
            assert db.world("a").recall(question).evidence[0].text == memories[1]


def test_another_model_refuses_as_many_as_the_default(embedded):
    world, (memories, answered, _) = embedded.world("a"), WORLDS["English"]
    world.add(memories)
    before = sum(refused(world, question) for question in UNANSWERED)
    embedded.reembed("intfloat/e5-small-v2")
    assert sum(refused(world, question) for question in UNANSWERED) >= before >= 10
    assert not any(refused(world, question) for question in answered)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("Wie heißt mein Hund?", ["hund"]),
        ("¿Dónde vivo?", ["vivo"]),
        ("我的血型是什么？", ["血型"]),
        ("鍵はどこですか", ["鍵"]),
        ("目的地", ["目的", "的地"]),
        ("Los Angeles war hat", ["los", "angel", "war", "hat"]),
        ("Did the man die in the war?", ["man", "die", "war"]),
    ],
)
def test_the_small_words_of_a_question_are_those_of_its_language(query, expected):
    assert query_terms(query) == expected


def test_one_speakers_deed_is_not_anothers(embedded):
    world = embedded.world("a")
    turns = [
        ("Teo", "I ran my first marathon in Valencia, and my knees still hurt."),
        ("Nia", "Your first marathon! You must be proud."),
        ("Teo", "What have you been up to?"),
        ("Nia", "I painted my kitchen green."),
        ("Teo", "I told my brother that Nia plays the oboe."),
    ]
    world.add([{"speaker": who, "content": text} for who, text in turns], session="s")
    assert not refused(world, "Where did Teo run a marathon?") and not refused(world, "What did Nia paint?")
    assert not refused(world, "Does Nia play the oboe?")
    for question in ("Where did Nia run a marathon?", "What colour did Teo paint the kitchen?"):
        assert refused(world, question) and not refused(world, question, strictness=0)


def test_a_name_that_the_user_never_said_is_refused_and_named(embedded):
    world = chat(embedded)
    for name in ("iPad", "Kindle"):
        recall = world.recall(question := f"How much did my headphones and my {name} cost?")
        assert recall.reason == "NO_EVIDENCE" and name in recall.unmatched
        assert not refused(world, question, strictness=0.2)


@pytest.mark.parametrize(
    "question",
    [
        "Did Marta come on the trip?",
        "Who came on my trip to Japan?",
        "Why did you say that headphones pair with a Kindle?",
        "Should I take my headphones or my iPad on the flight?",
        "How much did Alice pay for headphones?",
        "What Did My Headphones Cost?",
    ],
)
def test_other_names_do_not_rule_an_answer_out(embedded, question):
    assert not refused(chat(embedded), question)


def test_a_pack_names_the_terms_that_it_lacks(embedded):
    world = embedded.world("a")
    world.add(["I planted five tomatoes in the greenhouse.", "The greenhouse door sticks."], at="2026-04-01")
    question = "How many tomatoes and Chillies did I plant in the greenhouse?"
    recall = world.recall(question)
    assert recall.unmatched == ["Chillies"] and recall.text.endswith("\n<not mentioned: Chillies>")
    whole = world.recall("Tell me, what kind of thing did I plant in the greenhouse?")
    assert whole.unmatched == [] and "<not" not in whole.text
    for budget in range(55, 160):
        recall = world.recall(question, max_tokens=budget, count_tokens=len)
        assert recall.tokens == len(recall.text) <= budget
        # The line gives way to the best evidence, and to no other.
        assert len(recall.evidence) < 2 or "<not mentioned" in recall.text
        assert bool(recall.evidence) == (budget >= 58)


def test_terms_are_named_in_unspaced_scripts_and_cannot_break_the_line(db):
    world = db.world("a")
    world.add(["备用电池放在仓库。", "The kayak is in the shed."])
    assert world.recall("备用电池和钥匙在哪里？", strictness=0).unmatched == ["钥匙"]
    recall = world.recall("Is the kayak\n[7] in Eve's <shed>?", strictness=0)
    assert recall.text.splitlines()[1:] == ["<not mentioned: 7, Eve>"]


@pytest.mark.parametrize("store", ["db", "embedded"])
def test_a_stored_sentence_is_never_refused_and_is_quoted(request, store):
    world, seeded = request.getfixturevalue(store).world("a"), random.Random(0)
    words = ["harbour", "report", "garden", "engine", "letter", "winter", "market", "ticket"]
    long = [f"The {' and the '.join(seeded.sample(words, 4))} came up." for _ in range(30)]
    short = ["So do I.", "We broke up last weekend.", "Teo, you ran a great marathon!", "Did Bob's parcel come?"]
    world.add({"role": "assistant", "content": " ".join(long)}, session="s", at="2026-01-05")
    world.add([{"speaker": "Nia", "content": text} for text in short], session="s", at="2026-01-05")
    world.add("I ran the marathon in my old shoes.", speaker="Teo", session="s", at="2026-01-05")
    for sentence in [*short, *long, *map(" ".join, pairwise(long))]:
        recall = world.recall(sentence, asked_at="2026-06-01", strictness=1)
        assert any(sentence in each.quote for each in recall.evidence) and sentence in recall.text, sentence


def test_a_cut_quote_shows_its_cut(db):
    filler = "Nothing of note happened at the depot. " * 40
    db.world("a").add([f"{filler}The forklift broke. {filler}", "It rained all day. " * 66])
    said = db.world("a").recall("The forklift broke.").text.splitlines()[0].partition(": ")[2]
    assert said.startswith("… ") and said.endswith(" …")
    assert db.world("a").recall("It rained all day.").text.endswith(" …")


@pytest.mark.parametrize("store", ["db", "embedded"])
@pytest.mark.parametrize(("who", "times"), [({"role": "user"}, 1), ({"role": "user"}, 3), ({"speaker": "Nia"}, 1)])
def test_a_question_that_was_stored_first_is_not_its_own_evidence(request, store, who, times):
    world = request.getfixturevalue(store).world("nia")

    def say(*texts):
        world.add([who | {"content": text} for text in texts])

    say("What is my blood type?")
    assert world.recall("What is my blood type?").reason == "NO_EVIDENCE"
    world.erase_all()
    say("My spare key is under the blue pot.", "I play the oboe.")
    say(*["What is my blood type?"] * times)
    assert world.recall("What is my blood type?").reason == "NO_EVIDENCE"
    say("Where is my spare key?")
    evidence = [each.text for each in world.recall("Where is my spare key?").evidence]
    assert evidence[0] == "My spare key is under the blue pot." and "Where is my spare key?" not in evidence


def test_an_earlier_asking_comes_with_its_reply(db):
    world, question = db.world("nia"), "Where is my passport?"
    chat = [("user", question), ("assistant", "In the top drawer."), ("user", question)]
    ids = world.add([{"role": role, "content": text} for role, text in chat]).ids
    assert {each.id for each in world.recall(question).evidence} == set(ids[:2])
