"""Counts the gate's refusals in worlds of four model-labelled memories, for each language and embedder."""

import argparse
import random
import tempfile

from tuning.everyday import PAIRS
from tuning.languages import BY_LANGUAGE

import worlddb
from worlddb.surfaces.cli.options import read_embedder

MEMORIES = 4


def refused_percent(database, language, pairs):
    """Of the questions that a world answers, and of the others. Each memory is in one world."""
    pairs, outcomes = random.Random(0).sample(pairs, len(pairs)), {True: [], False: []}
    for first in range(0, len(pairs), MEMORIES):
        world, own = database.world((language, str(first))), pairs[first : first + MEMORIES]
        world.add([memory for memory, _ in own])
        for pair in pairs:
            outcomes[pair in own].append(world.recall(pair[1]).status != "SUPPORTED")
    return [100 * sum(each) / len(each) for each in outcomes.values()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("embedders", nargs="*", metavar="EMBEDDER", help="besides the default; none is no model")
    languages = {"English": PAIRS, **BY_LANGUAGE}
    print("| Percent refused, with an answer / without |", *(f"{language} |" for language in languages))
    for name in [None, *parser.parse_args().embedders]:
        with tempfile.TemporaryDirectory() as folder, worlddb.open(folder, **read_embedder(name)) as database:
            rows = [refused_percent(database, *each) for each in languages.items()]
        print(f"| {name or 'default'} |", *(f"{answered:.0f} / {others:.0f} |" for answered, others in rows))


if __name__ == "__main__":
    main()
