"""A query that starts from the summaries, against one that reads every fact: 1,000 facts under 100 topics."""

import tempfile

import numpy as np

import worlddb

from .stores import draw_texts
from .workloads import median_ratio, take_turns, unit

TOPICS, FACTS_EACH = 100, 10


class SummaryFirst:
    def setup_cache(self):
        with tempfile.TemporaryDirectory() as folder, worlddb.open(folder, embedder=None, sync=False) as db:
            for topic in range(TOPICS):
                notes = enumerate(draw_texts(FACTS_EACH, topic))
                rows = [{"subject": f"Topic {topic}", "predicate": f"note_{n}", "value": text} for n, text in notes]
                db.world(f"topics/{topic}").assert_facts(rows)
            db.consolidate()
            everything = db.world("topics").query()

            def after_a_fact(_):
                db.world("elsewhere").assert_fact("Nia", "wrote", "A fact about another subject.")
                return everything.prefer_summaries().run()

            def after_a_revision(_):
                other = db.world("elsewhere")
                other.retract(other.add("Taking this back has every summary's sources checked again.").ids[0])
                return everything.prefer_summaries().run()

            calls = {
                "full": lambda _: everything.run(max_nodes=2000),
                "first": lambda _: everything.prefer_summaries().run(),
                "added": after_a_fact,
                "revised": after_a_revision,
            }
            return dict(zip(calls, take_turns(*calls.values(), each=5), strict=True))

    @unit("ms")
    def track_summary_first_p50(self, times):
        return float(np.median(times["first"]))

    @unit("times as fast")
    def track_gain(self, times):
        return median_ratio(times["full"], times["first"])

    @unit("times as fast")
    def track_gain_just_after_a_new_fact(self, times):
        return median_ratio(times["full"], times["added"])

    @unit("times as fast")
    def track_gain_just_after_a_retraction(self, times):
        return median_ratio(times["full"], times["revised"])
