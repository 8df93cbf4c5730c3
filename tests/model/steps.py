"""The steps that are more than one write: erasure, retention, upkeep and copies, each inside its checks."""

from datetime import timedelta
from unittest.mock import patch

import worlddb
from model import invariants, writes
from model.episode import WORLDS, every_node, own_tokens, tokens_in
from model.plain_timelines import DAYS
from model.questions import Question, ask
from worlddb_ledger import migrations, opening


def _look(episode):
    assert not (lost := episode.look()), f"Nothing was erased, and these are gone: {list(lost)}"


def erase(episode, write=writes.erase):
    invariants.check_past(episode)
    old = [episode.amends[id] for id in episode.amends if episode.amends[id] in episode.nodes]
    statuses = {id: episode.world().get(id).status for id in old}
    with invariants.bringing_nothing_back(episode):
        asked = write(episode)
        invariants.check_erased(episode, asked, episode.look(), statuses)


def erase_all(episode):
    erase(episode, writes.erase_all)


def erase_container(episode):
    """It first shows another world, since chance seldom leads to both."""
    if (folder := episode.pick("event", "document", "fact", inside=episode.random.choice(WORLDS[1:]))) is None:
        return

    def erase_it(episode):
        return [folder.id] if writes.write(episode, (), "erase", [folder.id]) else []

    episode.has_placed = True
    if writes.write(episode, (), "link", folder.id, "contains", episode.world(episode.random.choice(WORLDS[1:]))):
        erase(episode, erase_it)


def retention(episode):
    """The rules stand for this step only, so it makes no difference when else a store applies them."""
    draw = episode.random
    invariants.check_past(episode)
    # So that there are summaries to expire.
    consolidate(episode)
    age, events = timedelta(days=draw.choice([0, 0, 1, 3])), episode.chance(0.5)
    paths = [draw.choice([(), *WORLDS]), draw.choice(WORLDS)][: draw.choice([1, 1, 2])]
    before = episode.stores.now - age if events else None
    with invariants.bringing_nothing_back(episode), invariants.keeping_what_holds(episode, before):
        for path in paths:
            writes.write(episode, path, "retain", age, events=events, refusals=())
        # The clock jumps here, so nothing else would apply the rules.
        episode.note("db.optimize()")
        episode.db.optimize()
        for path in paths:
            episode.world(path).retain(None)
        lost = episode.look()
        episode.note("  erased", list(lost))
    episode.stores.counts["erased by retention"] += len(lost)


def transaction(episode):
    kinds = [getattr(writes, name) for name in episode.weights if hasattr(writes, name) and name not in _READING]
    chosen = episode.random.choices(kinds, [episode.weights[each.__name__] for each in kinds], k=3)
    if erases := writes.erase in chosen or writes.erase_all in chosen:
        invariants.check_past(episode)
    before = len(episode.trace)
    if not writes.transaction(episode, chosen):
        return
    promised = {known.id for known in episode.nodes.values() if known.node is None}
    episode.look() if erases else _look(episode)
    # An amendment's id may be other than the one promised, so the store is asked what it amends.
    for known in episode.nodes.values() if writes.amend in chosen else ():
        if known.id not in episode.amends and known.node.recorded_at >= episode.stores.now and known.type == "event":
            old = (edge.target for edge in episode.world().edges(known.id, "supersedes"))
            episode.amends.update((known.id, id) for id in old if episode.nodes[id].node.status == "AMENDED")
    if promised and not erases and writes.repeat not in chosen:
        written = tokens_in([call for _, call, *_ in episode.trace[before:] if getattr(call, "verb", "") in _ADDING])
        assert written <= tokens_in(episode.nodes), "A committed write is not stored."


_READING = ("transaction", "merge")
_ADDING = ("add", "put")


def wait(episode):
    if episode.day_of(episode.stores.now) < 8:
        episode.stores.now += timedelta(days=1)
        episode.note("The clock is at", episode.stores.now)


def consolidate(episode):
    episode.note("db.consolidate()")
    episode.stores.counts["summaries"] += episode.db.consolidate().summaries
    _look(episode)


def optimize(episode):
    episode.note("db.optimize()")
    episode.db.optimize()
    invariants.check_files(episode.stores.path, episode.erased_tokens)


def prune(episode):
    """A backup is the twin that keeps its log. The later steps go on in the pruned store."""
    stores, horizon = episode.stores, episode.random.choice(episode.moments[-3:])
    invariants.check_past(episode)
    episode.db.backup(path := stores.new_path())
    episode.note("db.retain_log() up to commit", horizon.tx)
    episode.db.retain_log(stores.now - min(horizon.recorded_at, stores.now))
    episode.db.optimize()
    episode.db.retain_log(None)
    reached = episode.db.stats().horizon_tx
    episode.moments = [moment for moment in episode.moments if moment.tx >= reached]
    stores.counts["prunings"] += 1
    if reached and episode.chance(0.5):
        _renumber(episode)
    with stores.open(path) as twin:
        for inner in WORLDS:
            assert episode.world(inner).hash == episode.world(inner, twin).hash, f"The hash of {inner} has changed."
        if episode.moments:
            invariants.check_answers_alike(episode, twin, "its twin that was not pruned")
    for known in list(episode.nodes.values())[-3:]:
        assert worlddb.check_proof(episode.db.prove(known.id), episode.db.head())


def _renumber(episode):
    if (stores := episode.stores).follower:
        stores.follower = stores.follower.close()
    with patch.object(opening, "is_due", lambda _: True), patch.object(migrations, "_log") as log:
        reopen(episode)
    assert len(log.mock_calls) == 1, log.mock_calls
    stores.counts["renumberings"] += 1


def rebuild(episode):
    episode.note("db.rebuild()")
    episode.db.rebuild()


def reopen(episode):
    episode.note("reopen")
    episode.db.close()
    episode.stores.db = episode.stores.open(episode.stores.path)
    episode.edges = [edge for edge in episode.edges if edge[2] != "contains"]


def follow(episode):
    stores = episode.stores
    stores.follower = stores.follower or stores.open(stores.path, read_only=True)
    invariants.check_answers_alike(episode, stores.follower, "its follower", count=4)
    since = episode.random.choice(episode.moments[-8:]).tx
    changes = list(stores.follower.changes(since))
    invariants.check_same(list(stores.db.changes(since)), changes, "The store's changes and its follower's")
    assert not tokens_in(changes) & episode.erased_tokens, "Erased text is in the changes."


def _either(episode):
    return episode.stores.follower if episode.chance(0.5) and episode.stores.follower else episode.db


def backup(episode):
    episode.note("db.backup()")
    _either(episode).backup(path := episode.stores.new_path())
    invariants.check_files(path, episode.erased_tokens)
    with episode.stores.open(path) as copy:
        invariants.check_answers_alike(episode, copy, "its backup")


def export(episode):
    """The first goes to a new store. Each later one goes there too, after that has perhaps erased something."""
    if not episode.nodes:
        return
    stores, path = episode.stores, episode.stores.new_path()
    if episode.copy is not None and episode.chance(0.7):
        _erase_in_copy(episode)
        # So that the export draws on what the copy has erased.
        consolidate(episode)
    episode.note("export, and import into the copy")
    episode.world((), _either(episode)).export(path)
    invariants.check_files(path, episode.erased_tokens)
    if episode.copy is None:
        episode.copy, episode.gone_when_copied = stores.open(stores.new_path()), len(episode.gone)
    is_alike = not episode.erased_in_copy and episode.gone_when_copied == len(episode.gone)
    world = episode.world((), episode.copy)
    try:
        world.import_file(path)
    except worlddb.Rejected:
        # A restore carries no erasures, so the copy may have an earlier bearer of a name or a key.
        if episode.gone_when_copied == len(episode.gone):
            raise
        return
    stores.counts["restored"] += 1
    nodes = every_node(world)
    assert not (back := tokens_in(nodes) & episode.erased_in_copy), f"The copy has erased text again: {back}"
    if is_alike:
        invariants.check_same(every_node(episode.world()), nodes, "The store and its restored export")
        invariants.check_answers_alike(episode, episode.copy, "its restored export", has_same_log=False)


def export_inner(episode):
    """Edges to the outside are left out, but what held inside is what holds in the copy."""
    inner, path = episode.random.choice(WORLDS[1:3]), episode.stores.new_path()
    if not any(known.home == inner for known in episode.nodes.values()):
        return
    episode.note("export", inner, "and import into a new store")
    episode.world(inner).export(path)
    invariants.check_files(path, episode.erased_tokens)
    with episode.stores.open(episode.stores.new_path()) as copy:
        episode.world(inner, copy).import_file(path)
        for day in () if episode.has_placed else (None, *episode.random.sample(DAYS, 2)):
            question = Question(inner, "list", (), {"valid_at": episode.time_of(day), "limit": 9999})
            invariants.check_same(ask(episode, question), ask(episode, question, copy), "A world and its export")


def _erase_in_copy(episode):
    world = episode.world((), episode.copy)
    before = every_node(world)
    shared = [episode.nodes[node.id] for node in before if node.id in episode.nodes and node.type != "summary"]
    if known := episode.pick_from(shared[-3:] if episode.chance(0.7) else shared, episode.label):
        episode.note("The copy erases", known.id)
        world.erase(known.id)
        left = set().union(*map(own_tokens, every_node(world)))
        # Names may be used again. The id keeps the set from being empty.
        episode.erased_in_copy |= set().union(*map(own_tokens, before)) - left | {known.id}
        episode.erased_in_copy -= tokens_in((episode.names, episode.sessions))
