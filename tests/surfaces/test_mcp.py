"""The official MCP client against the real server, on both transports and in both protocol modes."""

import asyncio
import os
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest
from mcp import Client, StdioServerParameters

import worlddb
from servers import COMMAND, command, serving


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
    read = (await call("read", id=choir["id"][:6]))["memory"]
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
    await call("amend", id=choir["id"][:8], text="Joined the band")
    await call("retire", id=kayak["id"])
    assert await call.texts(user_id="nia") == await call.texts(user_id="nia", agent_id="coach") == ["Joined the band"]
    assert (await call("retire_all", run_id="r1"), await call.texts(user_id="ben/x")) == (
        {"count": 1, "done": True},
        [],
    )
    assert await call("purge_scope", user_id="nia") == {"count": 3, "done": False}
    assert await call("purge_scope", user_id="nia", confirm=True) == {"count": 3, "done": True}
    assert [len(text) for text in await call.texts(include_superseded=True)] == [500]


async def use_facts(call):
    home = {"subject": "Orla Venn", "predicate": "lives_in", "user_id": "orla"}
    said = await call("write", text="I moved to Ostrel.", user_id="orla")
    await call("assert", value="Ostrel", single=True, valid_from="2026", sources=[said["id"][:6]], **home)
    earlier = {"value": "Tarnwick", "single": True, "valid_from": "2025", "key": "earlier"} | home
    assert [(await call("assert", **earlier))["was_stored_already"] for _ in range(2)] == [False, True]
    assert "empty" in await call.error("write", text=" ", user_id="orla")
    wrong = await call("assert", value="Elsewhere", valid_from="2026", **home)
    assert (await call("state", **home))["reason"] == "UNRESOLVED_CONFLICT"
    await call("retract", id=wrong["id"])
    assert (await call("state", **home))["values"] == ["Ostrel"]
    assert [period["value"] for period in (await call("history", **home))["periods"]] == ["Tarnwick", "Ostrel"]
    await call("assert", subject="Orla Ven", predicate="keeps", value=3, user_id="orla")
    (proposal,) = (await call("merges", user_id="orla"))["proposals"]
    await call("decide_merge", id=proposal["id"], decision="accept")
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
            assert await call.texts() == ["confined"] and "NotFound" in await call.error("read", id=first[0]["id"])

    asyncio.run(main())
    assert [node["text"] for node in command("list", path, "--world", "inner/user/nia")["nodes"]] == ["confined"]


def test_the_tool_list_waits_for_neither_the_store_nor_the_model(path):
    async def main():
        async with Client(stdio(path)) as client:
            assert len((await client.list_tools()).tools) == 15
            assert "StoreLocked" in await Agent(client).error("list")
            db.close()
            assert await Agent(client).texts() == []

    # While this holds the store, the server could not have opened it.
    with worlddb.open(path, embedder=None) as db:
        asyncio.run(main())
