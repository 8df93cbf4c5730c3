"""A robot logs its shift, is killed, and starts again. Keys let it replay its own log with nothing stored twice."""

import multiprocessing
import os
import signal
import tempfile

import worlddb

SHIFT = [("08:00", "Bay A"), ("09:30", "Bay B"), ("11:00", "Bay C")]


def work(folder, dies_after=None):
    with worlddb.open(folder, embedder=None, profile="small") as db:
        robot = db.world("rover-2")
        robot.define("docked_at", single=True)
        print("Starting, docked at", robot.state("rover-2", "docked_at").values, flush=True)
        for step, (time, bay) in enumerate(SHIFT):
            with db.transaction() as tx:
                seen = tx.world("rover-2").add(f"Docked at {bay}.", at=f"2026-02-03T{time}", key=f"log-{step}")
                tx.world("rover-2").assert_fact("rover-2", "docked_at", bay, sources=seen.ids, key=f"dock-{step}")
            if step == dies_after:
                os.kill(os.getpid(), signal.SIGKILL)
        print(robot.count("event"), "events. The ledger verifies:", db.verify().ok)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        first = multiprocessing.get_context("spawn").Process(target=work, args=(folder, 1))
        first.start()
        first.join()
        print("The robot lost power.")
        work(folder)
