"""`recall` on a history of 600 turns, with and without the model; and a search just after an `add`."""

import random
import tempfile
import time

import numpy as np

import worlddb
from worlddb.models.embedders import DEFAULT_MODEL, make_embedder

from .stores import BULK, CALLS, SIZES, draw_texts
from .workloads import draw_vectors, median_ratio, take_turns, unit

TURNS = 600
LARGE_TURNS = min(SIZES[-1], 100_000)
THINGS = ["kayak", "cello", "greenhouse", "bicycle", "sourdough", "telescope", "quilt", "camper van", "kiln", "beehive"]
DEEDS = ["repaired", "sold", "painted", "borrowed", "cleaned", "moved", "photographed", "insured"]
PLACES = ["harbour", "market", "workshop", "allotment", "library", "coast"]


def draw_history(seeded):
    for turn in range(TURNS):
        thing, other = seeded.sample(THINGS, 2)
        text = f"I {seeded.choice(DEEDS)} my {thing} at the {seeded.choice(PLACES)}, and it took {turn} minutes."
        text += seeded.choice([f" How is your {other} coming along?", " It was a good day, all in all."])
        day = f"2026-{1 + turn // 60:02}-{1 + turn // 30 % 2 * 14:02}T18:30"
        yield {"content": text, "speaker": ("Nia", "Teo")[turn % 2], "session": day, "at": day, "key": str(turn)}


def draw_questions(seeded):
    asked = ((seeded.choice(THINGS), seeded.choice(DEEDS), seeded.choice(PLACES)) for _ in range(CALLS))
    return [f"When was Nia's {thing} {deed} at the {place}?" for thing, deed, place in asked]


class Model:
    """The default model. While it `remembers`, a question that it has seen takes it no time."""

    def __init__(self):
        self._model, self._seen, self.remembers = make_embedder(DEFAULT_MODEL), {}, False
        self.name, self.encode_document = self._model.name, self._model.embed_passages

    def encode_query(self, texts):
        if not self.remembers or tuple(texts) not in self._seen:
            self._seen[tuple(texts)] = self._model.embed_queries(texts)
        return self._seen[tuple(texts)]


class Recall:
    timeout = 300

    def setup_cache(self):
        seeded, model = random.Random(0), Model()
        questions = draw_questions(seeded)
        with tempfile.TemporaryDirectory() as folder, worlddb.open(folder, embedder=model) as db:
            world = db.world("a")
            world.add(draw_history(seeded))
            world.recall(questions[0])
            calls = (lambda i: world.recall(questions[i]), lambda i: world.search(questions[i]))
            times = take_turns(*calls, lambda i: model.encode_query([questions[i]]))
            model.remembers = True
            return times + take_turns(calls[0])

    @unit("ms")
    def track_recall_p50(self, times):
        return float(np.median(times[0]))

    @unit("ms")
    def track_recall_without_model_p50(self, times):
        return float(np.median(times[3]))

    @unit("ms")
    def track_search_p50(self, times):
        return float(np.median(times[1]))

    @unit("ms")
    def track_embedding_p50(self, times):
        return float(np.median(times[2]))

    @unit("times the embedding")
    def track_recall_ratio(self, times):
        return median_ratio(times[0], times[2])


def draw_large_history(first):
    for turn, text in enumerate(draw_texts(BULK, first), first):
        text = f"I {DEEDS[turn % 8]} my {THINGS[turn // 8 % 10]}: {text}." if turn % 10 == 0 else text
        yield {"content": text, "speaker": ("Nia", "Teo")[turn % 2], "session": str(turn // 30), "at": "2026-01-01"}


def add_and_search(db, questions, writer):
    """Return the times of an `add` to the `writer`'s world, of the search after it, and of the search after that."""
    world, turns, times = db.world("a"), draw_history(random.Random(1)), []
    for repeat, vector in enumerate(draw_vectors(CALLS, 1)):
        turn, marks = next(turns) | {"key": None, "at": "2026-11-01"}, [time.perf_counter()]
        db.world(writer).add([turn], vectors=vector[None])
        for question in (questions[repeat], questions[repeat - CALLS // 2]):
            marks.append(time.perf_counter())
            world.search(question)
        times.append(1000 * np.diff([*marks, time.perf_counter()]))
    return np.transpose(times)


class AfterAdd:
    """As an agent works: a turn is added, with its vector, and a text is searched for. The ratio is to be 1.3."""

    timeout = 1200
    params = (["600", "large"], ["own add, with the model", "own add", "another tenant's add"])
    param_names = ("turns", "case")

    def setup_cache(self):
        questions, model, times = draw_questions(random.Random(0)), Model(), {}
        for size in self.params[0]:
            with tempfile.TemporaryDirectory() as folder, worlddb.open(folder, embedder=model) as db:
                if size == "600":
                    db.world("a").add(draw_history(random.Random(0)))
                for first in range(0, LARGE_TURNS * (size == "large"), BULK):
                    db.world("a").add(draw_large_history(first), vectors=draw_vectors(BULK, first))
                db.optimize()
                for question in questions:
                    db.world("a").search(question)
                for case in self.params[1]:
                    model.remembers = "model" not in case
                    times[size, case] = add_and_search(db, questions, "a" if "own" in case else "b")
        return times

    @unit("ms")
    def track_add_p50(self, times, *case):
        return float(np.median(times[case][0]))

    @unit("ms")
    def track_search_p50(self, times, *case):
        return float(np.median(times[case][1]))

    @unit("times a quiet search")
    def track_ratio(self, times, *case):
        return median_ratio(*times[case][1:])
