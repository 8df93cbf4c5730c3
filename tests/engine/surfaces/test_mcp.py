"""The official MCP client against the real server, on both transports and in both protocol modes."""

import asyncio
import os
import re
import sys
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest
from mcp import Client, StdioServerParameters

import worlddb
from servers import COMMAND, command, serving
from worlddb.surfaces.mcp.server import make_server

pytestmark = pytest.mark.long


def stdio(path, *flags):
    arguments = [*COMMAND[1:], "mcp", str(path), "--embedder", "none", *flags]
    return StdioServerParameters(command=COMMAND[0], args=arguments, env=dict(os.environ))


class Agent:
    def __init__(self, client):
        self.client, self.used = client, set()

    async def __call__(self, tool, **arguments):
        result = await self.client.call_tool(f"memory_{tool}", arguments)
        assert not result.is_error, result.content
        self.used.add(f"memory_{tool}")
        return result.structured_content

    async def error(self, tool, **arguments):
        result = await self.client.call_tool(f"memory_{tool}", arguments)
        assert result.is_error
        return result.content[0].text

    async def texts(self, **scopes):
        return [memory["text"] for memory in (await self("list", **scopes))["memories"]]


async def use_memories(call):
    choir = await call("write", text="Joined the choir", at="2022-09-04", user_id="nia", agent_id="coach", key="k")
    assert (await call("write", text="Joined the choir", at="2022-09-04", user_id="nia", agent_id="coach", key="k"))[
        "id"
    ] == choir["id"]
    kayak = await call("write", text="Sold the kayak", user_id="nia")
    await call("write", text="Ben rows. " * 1000, user_id="ben/x", agent_id="coach", run_id="r1")
    read = (await call("read", id=choir["id"][:6], user_id="nia"))["memory"]
    assert (read["at"][:10], read["scopes"]) == ("2022-09-04", {"user_id": "nia", "agent_id": "coach"})
    assert abs((datetime.fromisoformat(read["recorded_at"]) - datetime.now(UTC)).days) <= 1
    assert [len(text) for text in await call.texts(agent_id="coach")] == [500, 16]
    assert await call.texts(user_id="nia", agent_id="coach") == ["Joined the choir"]
    found = await call("recall", question="Which choir?", agent_id="coach")
    assert (found["status"], found["citations"][0]["id"]) == ("SUPPORTED", choir["id"][:12])
    assert (await call("recall", question="Which choir?", user_id="ben/x"))["reason"] == "NO_EVIDENCE"
    first = await call("list_scopes", limit=1)
    assert first["scopes"] + (await call("list_scopes", cursor=first["cursor"]))["scopes"] == [
        {"id": "nia", "count": 2},
        {"id": "ben/x", "count": 1},
    ]
    await call("amend", id=choir["id"][:8], text="Joined the band", agent_id="coach")
    await call("retire", id=kayak["id"], user_id="nia")
    assert await call.texts(user_id="nia") == await call.texts(user_id="nia", agent_id="coach") == ["Joined the band"]
    assert (await call("retire_all", run_id="r1"), await call.texts(user_id="ben/x")) == (
        {"count": 1, "done": True},
        [],
    )
    assert await call("purge_scope", user_id="nia") == {"count": 3, "done": False}
    assert await call("purge_scope", user_id="nia", confirm=True) == {"count": 3, "done": True}
    assert [len(text) for text in await call.texts(agent_id="coach", include_superseded=True)] == [500]
    await call("erase", id=(await call("write", text="A secret"))["id"])


async def use_facts(call):
    home = {"subject": "Orla Venn", "predicate": "lives_in", "user_id": "orla"}
    said = await call("write", text="I moved to Ostrel.", user_id="orla")
    await call("assert", value="Ostrel", single=True, valid_from="2026", sources=[said["id"][:6]], **home)
    earlier = {"value": "Tarnwick", "single": True, "valid_from": "2025", "key": "earlier"} | home
    assert [(await call("assert", **earlier))["was_stored_already"] for _ in range(2)] == [False, True]
    assert "empty" in await call.error("write", text=" ", user_id="orla")
    wrong = await call("assert", value="Elsewhere", valid_from="2026", **home)
    assert (await call("state", **home))["reason"] == "UNRESOLVED_CONFLICT"
    await call("retract", id=wrong["id"], user_id="orla")
    assert (await call("state", **home))["values"] == ["Ostrel"]
    assert [period["value"] for period in (await call("history", **home))["periods"]] == ["Tarnwick", "Ostrel"]
    (fact,) = (await call("facts", user_id="orla"))["facts"]
    assert (fact["subject"], fact["predicate"], fact["value"]) == ("Orla Venn", "lives_in", "Ostrel")
    assert "Tarnwick" not in (profile := (await call("profile", user_id="orla"))["text"]) and "Ostrel" in profile
    assert "Tarnwick" in (await call("changes", since="2025-06", subject="Orla Venn", user_id="orla"))["text"]
    await call("assert", subject="Orla Ven", predicate="keeps", value=3, user_id="orla")
    (proposal,) = (await call("merges", user_id="orla"))["proposals"]
    await call("decide_merge", id=proposal["id"], decision="accept", user_id="orla")
    assert (await call("state", **home | {"predicate": "keeps"}))["values"] == [3]


@pytest.mark.parametrize("mode", [{}, {"mode": "legacy"}], ids=["default", "legacy"])
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_every_tool(path, transport, mode):
    async def main(server):
        async with Client(server, **mode) as client:
            call, tools = Agent(client), (await client.list_tools()).tools
            await use_memories(call)
            await use_facts(call)
            assert call.used == {tool.name for tool in tools}
            assert all(tool.output_schema and tool.annotations.open_world_hint is False for tool in tools)
            hints = {tool.name: tool.annotations for tool in tools}
            assert hints["memory_purge_scope"].destructive_hint and hints["memory_recall"].read_only_hint
            assert "no argument 'userid'" in await call.error("list", userid="nia")
            assert "Name a scope" in await call.error("purge_scope", confirm=True)
            assert "is not a time" in await call.error("write", text="a", at="soon")
            assert "near" in await call.error("recall", question="a", where={"a": {"$near": 1}})

    with ExitStack() as servers:
        asyncio.run(
            main(stdio(path) if transport == "stdio" else servers.enter_context(serving("mcp", path, "--http")).url)
        )


def test_two_servers_share_a_store_and_world_confines_a_third(path):
    async def write(name, barrier):
        async with Client(stdio(path)) as client:
            for number in range(50):
                await Agent(client)("write", text=f"{name} {number}", user_id="nia")
            await barrier.wait()
            return (await Agent(client)("list", user_id="nia", limit=100))["memories"]

    async def main():
        barrier = asyncio.Barrier(2)
        first, second = await asyncio.gather(write("a", barrier), write("b", barrier))
        assert first == second and len(first) == 100
        async with Client(stdio(path, "--world", "inner")) as client:
            call = Agent(client)
            await call("write", text="confined", user_id="nia")
            assert await call.texts(user_id="nia") == ["confined"]
            assert "NotFound" in await call.error("read", id=first[0]["id"], user_id="nia")

    asyncio.run(main())
    assert [node["text"] for node in command("list", path, "--world", "inner/user/nia")["nodes"]] == ["confined"]


def test_the_tool_list_waits_for_neither_the_store_nor_the_model(path):
    async def main():
        async with Client(stdio(path)) as client:
            assert len((await client.list_tools()).tools) == 19
            assert "StoreLocked" in await Agent(client).error("list")
            db.close()
            assert await Agent(client).texts() == []

    # While this holds the store, the server could not have opened it.
    with worlddb.open(path, embedder=None) as db:
        asyncio.run(main())


def in_process(db, use, root=()):
    async def main():
        async with Client(make_server(lambda: db, root)) as client:
            await use(Agent(client))

    asyncio.run(main())


HOME = {"subject": "Orla Venn", "predicate": "lives_in"}


@pytest.mark.parametrize("root", [(), ("inner",)])
@pytest.mark.parametrize("scope", ["user_id", "agent_id", "app_id", "run_id"])
def test_no_scope_reads_only_what_was_written_with_none(db, root, scope):
    async def use(call):
        await call("write", text="The office opens at nine.")
        assert (await call("list"))["hint"] is None
        for name in ("ada", "ben"):
            await call("write", text=f"The locker code of {name} is 4471.", **{scope: name})
            await call("assert", value="Ostrel", **HOME, **{scope: name})
            await call("assert", subject="Orla Ven", predicate="keeps", value=3, **{scope: name})
        for _ in range(2):
            replies = [
                await call("list", include_superseded=True),
                await call("recall", question="What is the locker code?"),
                await call("recall", question="Where does Orla Venn live? When does the office open?"),
                await call("state", **HOME),
                await call("history", **HOME),
                await call("merges"),
            ]
            # These only repeat the question.
            assert replies[2].pop("unmatched") == ["Orla", "Venn", "live"]
            replies[2]["text"] = replies[2]["text"].partition("<not mentioned")[0]
            assert not re.search(r"4471|Ostrel|Orla|ada\b|ben\b", re.sub("[0-9a-f]{12,}|:[0-9.]{9}", "", str(replies)))
            assert all(scope in reply["hint"] for reply in replies)
            db.consolidate()
        await call("assert", value="Hale", **HOME)
        assert (await call("state", **HOME))["values"] == ["Hale"]
        own = await call("state", **HOME, **{scope: "ada"})
        assert (own["values"], own["hint"]) == (["Ostrel"], None)
        assert "The office opens at nine." in await call.texts()

    in_process(db, use, root)


@pytest.mark.parametrize("wrong", [{}, {"user_id": "ben"}, {"user_id": "ada", "agent_id": "other"}], ids=str)
def test_an_id_is_of_no_use_outside_its_scopes(db, wrong):
    async def use(call):
        id = (await call("write", text="Ada's secret", user_id="ada", agent_id="coach"))["id"]
        head = db.head()
        for tool in ("read", "retire", "retract", "erase"):
            assert "NotFound" in await call.error(tool, id=id, **wrong)
        assert "NotFound" in await call.error("amend", id=id, text="Other", **wrong)
        assert "NotFound" in await call.error("assert", value="Hale", sources=[id], **HOME, **wrong)
        assert db.head() == head

    in_process(db, use)


def test_a_merge_is_decided_only_in_its_scope(db):
    async def use(call):
        for subject in ("Orla Venn", "Orla Ven"):
            await call("assert", subject=subject, predicate="keeps", value=3, user_id="ada")
        (proposal,) = (await call("merges", user_id="ada"))["proposals"]
        for wrong in ({}, {"user_id": "ben"}):
            assert "NotFound" in await call.error("decide_merge", id=proposal["id"], decision="accept", **wrong)

    in_process(db, use)


def test_an_agents_memories_are_erased_one_by_one_or_in_one_call(db):
    async def use(call):
        first, *_ = [await call("write", text=f"Of {name}", user_id=name, agent_id="coach") for name in ("ada", "ben")]
        await call("assert", value="Hale", **HOME, user_id="ada", agent_id="coach")
        await call("write", text="Ada's own", user_id="ada")
        amended = await call("amend", id=first["id"], text="Of Ada", agent_id="coach")
        assert (await call("read", id=first["id"], user_id="ada"))["memory"]["status"] == "AMENDED"
        await call("erase", id=amended["id"], agent_id="coach")
        assert not any(text.startswith("Of") for text in await call.texts(user_id="ada", include_superseded=True))
        assert await call("purge_scope", agent_id="coach", confirm=True) == {"count": 2, "done": True}
        left = [await call.texts(user_id=name, include_superseded=True) for name in ("ada", "ben")]
        assert left == [["Ada's own"], []]

    in_process(db, use)


@pytest.mark.parametrize("blank", ["", " ", "null", "None", "undefined", None])
def test_a_blank_optional_argument_is_absent(db, blank):
    def blanks(names):
        return dict.fromkeys(f"{names} agent_id app_id run_id".split(), blank) | {"user_id": "nia"}

    async def use(call):
        for text in ("null", "The kiln is hot."):
            await call("write", text=text, **blanks("at speaker metadata key"))
        await call("assert", value="None", sources=[blank], **HOME, **blanks("single valid_from valid_to key"))
        filters = "since until speaker role session"
        found = await call("recall", question="Is the kiln hot?", known_at=0, **blanks(f"where max_tokens {filters}"))
        assert found["status"] == "SUPPORTED"
        assert (await call("state", **HOME, **blanks("valid_at known_at")))["values"] == ["None"]
        listed = (await call("list", **blanks(f"limit cursor order_by include_superseded {filters}")))["memories"]
        assert [(each["speaker"], each["scopes"]) for each in listed] == [(None, {"user_id": "nia"})] * 3

    in_process(db, use)


def test_undated_memories_show_which_was_recorded_later(db, monkeypatch):
    ledger = db._executor._store.ledger
    monkeypatch.setattr(ledger, "clock_us", lambda: int(datetime(2031, 3, 1, 10, 5, tzinfo=UTC).timestamp() * 1e6))

    async def use(call):
        for town in ("Berlin", "Stockholm", "Berlin"):
            await call("write", text=f"I live in {town}")
        lines = (await call("recall", question="Where do I live?"))["text"].splitlines()
        first, second, third = (line[:3] for line in lines)
        assert lines == [
            f"{first} recorded 2031-03-01 10:05 <see later {second}>: I live in Berlin",
            f"{second} recorded 2031-03-01 10:05 <after {first}>: I live in Stockholm",
            f"{third} recorded 2031-03-01 10:05 <after {second}>: I live in Berlin",
        ]
        assert third == "[1]"

    in_process(db, use)


def test_a_second_scope_narrows_state_and_history(db):
    async def use(call):
        for agent, town in (("coach", "Hale"), ("doctor", "Ostrel")):
            await call("assert", value=town, **HOME, user_id="ada", agent_id=agent)
        for scopes, towns in (({}, ["Hale", "Ostrel"]), ({"agent_id": "coach"}, ["Hale"]), ({"run_id": "r"}, [])):
            state, history = [await call(tool, **HOME, user_id="ada", **scopes) for tool in ("state", "history")]
            assert state["values"] == [period["value"] for period in history["periods"]] == towns
            assert (len(state["evidence"]), state["reason"]) == (len(towns), None if towns else "NO_EVIDENCE")

    in_process(db, use)


def test_recall_and_list_take_the_filters(db):
    async def use(call):
        for month, speaker in ((3, "Nia"), (1, "Nia"), (2, "Teo")):
            await call("write", text=f"Fired kiln {month}", at=f"2026-0{month}-01", speaker=speaker)
        assert await call.texts(order_by="at", speaker=["Nia"]) == ["Fired kiln 3", "Fired kiln 1"]
        assert await call.texts(role="user") == await call.texts(session="s") == []
        found = await call("recall", question="Fired kiln", since="2026-01-15", until="2026-02-15")
        assert found["text"] == "[1] 2026-02-01 Teo: Fired kiln 2"

    in_process(db, use)


def test_a_definition_with_no_scope_leaves_the_scopes_as_they_were(db):
    async def use(call):
        async def towns(single=None, **scope):
            for year, town in (("2020", "Hale"), ("2021", "Ostrel")):
                await call("assert", value=town, valid_from=year, single=single, **HOME, **scope)
            return (await call("state", **HOME, **scope))["values"]

        assert await towns(user_id="ada") == ["Hale", "Ostrel"]
        assert await towns(single=True) == ["Ostrel"]
        assert (await call("state", **HOME, user_id="ada"))["values"] == ["Hale", "Ostrel"]
        assert await towns(run_id="later") == ["Hale", "Ostrel"]
        assert await towns(single=True, user_id="ben") == ["Ostrel"]
        assert await towns(single=False) == ["Hale", "Ostrel"]
        assert (await call("state", **HOME, user_id="ben"))["values"] == ["Ostrel"]

    in_process(db, use)
    assert db.verify().ok


def test_facts_profiles_and_changes_keep_to_their_scopes(db):
    async def use(call):
        for town, scope in (
            ("Hale", {"user_id": "ada"}),
            ("Ostrel", {"user_id": "ada", "agent_id": "coach"}),
            ("Ys", {}),
        ):
            await call("assert", value=town, **HOME, **scope)
            await call("write", text=f"I was born near {town}.", speaker="user", **scope)
        await call("write", text="I guess that you live in Velmar.", speaker="assistant", user_id="ada")
        for scope, towns in (
            ({"user_id": "ada"}, {"Hale", "Ostrel"}),
            ({"user_id": "ada", "agent_id": "coach"}, {"Ostrel"}),
            ({"agent_id": "coach"}, {"Ostrel"}),
            ({"user_id": "ben"}, set()),
            ({}, {"Ys"}),
        ):
            assert {fact["value"] for fact in (await call("facts", **scope))["facts"]} == towns
            for tool, arguments in (
                ("profile", {}),
                ("changes", {"since": "2020"}),
                ("recall", {"question": "Who am I?"}),
            ):
                text = (await call(tool, **arguments, **scope))["text"]
                assert set(re.findall("Hale|Ostrel|Ys|Velmar", text)) == towns

    in_process(db, use)


def test_the_shared_server_runs_the_models_that_mcp_names(path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    flags = "--extractor", "python:consolidation_models:first_extractor", "--half-life", "30"
    # It refuses unless the question is the pack.
    flags += "--verifier", "python:operator:eq"

    async def main():
        async with Client(stdio(path, *flags)) as client:
            call = Agent(client)
            with worlddb.open(path, embedder=None, shared=True):
                assert "was started without this --half-life" in await call.error("list")
            await call("write", text="I keep pot 7.", speaker="Nia", user_id="nia")
            assert [fact["predicate"] for fact in (await call("facts", user_id="nia"))["facts"]] == ["keeps"]
            recalled = await call("recall", question="Who keeps pot 7 and the fern?", user_id="nia")
            assert (recalled["reason"], recalled["unmatched"]) == ("NO_EVIDENCE", ["fern"])

    asyncio.run(main())
    assert "none of the forms" in command("mcp", path, "--extractor", "gpt")["message"]


def test_an_agent_sees_its_facts_in_the_middle_of_a_long_period(db):
    async def use(call):
        coach, ids = {"user_id": "ada", "agent_id": "coach"}, []
        for minute in range(40):
            scope = coach if minute == 20 else {"user_id": "ada"}
            said = await call(
                "assert", value="Hale", single=True, valid_from=f"2020-01-01T09:{minute:02}", **HOME, **scope
            )
            ids.append(said["id"][:12])
        state = await call("state", **HOME, **coach)
        assert (state["values"], [each["id"][:12] for each in state["evidence"]]) == (["Hale"], [ids[20]])
        (period,) = (await call("history", **HOME, **coach))["periods"]
        assert [id[:12] for id in period["ids"]] == [ids[20]]
        assert [fact["id"][:12] for fact in (await call("facts", **coach))["facts"]] == [ids[20]]
        assert "Hale" in (await call("profile", subject=HOME["subject"], **coach))["text"]
        recalled = await call("recall", question="Where does Orla Venn live?", **coach)
        assert [each["id"] for each in recalled["citations"]] == [ids[20]]
        await call("assert", value="Ostrel", valid_from="2020-01-01T09:39", **HOME, user_id="ada")
        assert [each["id"][:12] for each in (await call("state", **HOME, **coach))["conflicts"]] == [ids[20]]
        assert (await call("state", **HOME, user_id="ada", agent_id="other"))["reason"] == "NO_EVIDENCE"

    in_process(db, use)
