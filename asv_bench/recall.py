"""`recall` with its defaults on a history of 600 turns, beside embedding the question alone."""

import random
import tempfile

import numpy as np

import worlddb
from worlddb.models.embedders import DEFAULT_MODEL, make_embedder

from .workloads import median_ratio, take_turns, unit

TURNS = 600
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


class Recall:
    timeout = 300

    def setup_cache(self):
        seeded, model = random.Random(0), make_embedder(DEFAULT_MODEL)
        questions = [
            f"When was Nia's {seeded.choice(THINGS)} {seeded.choice(DEEDS)} at the {seeded.choice(PLACES)}?"
            for _ in range(200)
        ]
        with tempfile.TemporaryDirectory() as folder, worlddb.open(folder) as db:
            world = db.world("a")
            world.add(draw_history(seeded))
            world.recall(questions[0])
            return take_turns(
                lambda i: world.recall(questions[i]),
                lambda i: world.search(questions[i]),
                lambda i: model.embed_queries([questions[i]]),
            )

    @unit("ms")
    def track_recall_p50(self, times):
        return float(np.median(times[0]))

    @unit("ms")
    def track_search_p50(self, times):
        return float(np.median(times[1]))

    @unit("ms")
    def track_embedding_p50(self, times):
        return float(np.median(times[2]))

    @unit("times the embedding")
    def track_recall_ratio(self, times):
        return median_ratio(times[0], times[2])
