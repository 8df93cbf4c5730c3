"""The extractor and the summariser against a real llama.cpp server. `make test-llm` runs these.

The model is tiny, so they check that its replies end, fit and are stored soundly, and little of what it understood.
"""

import asyncio
import os

import pytest
from mcp import Client, StdioServerParameters

import worlddb
from llama_cpp import llama_server, model_file
from servers import COMMAND
from worlddb.models.endpoint import TooLong

pytestmark = pytest.mark.llm


@pytest.fixture(scope="module")
def settings(request, tmp_path_factory):
    cache = getattr(request.config, "cache", None)
    folder = cache.mkdir("gguf") if cache else tmp_path_factory.mktemp("gguf")
    with llama_server(model_file(folder), tmp_path_factory.mktemp("llama") / "log") as url:
        yield {"base_url": url, "timeout_s": 600, "retries": 0}


def say(world, text, at):
    return world.add({"role": "user", "content": text}, speaker="Nia", at=at, session="chat")


def test_what_is_said_becomes_a_cited_fact_and_later_turns_do_not_repeat_it(path, settings):
    with worlddb.open(path, embedder=None, extractor=worlddb.LLMExtractor("small", **settings)) as db:
        world = db.world("nia")
        world.define("lives_in", single=True)
        said = say(world, "I live in Tarnwick.", "2020-01-05")
        state = world.state("Nia", "lives_in")
        assert (state.values, state.evidence[-1].id) == (["Tarnwick"], said.ids[0])
        say(world, "I moved to Ostrel.", "2021-06-01")
        values = [node.fact.value for node in world.list(type="fact", include_superseded=True).nodes]
        assert values.count("Tarnwick") == 1 and "Quorrin" not in values
        assert (db.stats().extractions_failed, db.stats().extractions_pending, db.verify().ok) == (0, 0, True)


def test_a_reply_that_is_cut_off_loses_no_turn(path, settings):
    with worlddb.open(path, embedder=None, extractor=worlddb.LLMExtractor("small", max_tokens=3, **settings)) as db:
        say(db.world("nia"), "I live in Tarnwick.", "2020-01-05")
        assert (db.world("nia").count(), db.stats().extractions_failed) == (1, 1)


def test_the_servers_own_error_for_a_long_prompt_is_understood(settings):
    chat = worlddb.LLMSummarizer("small", **settings)._chat
    with pytest.raises(TooLong):
        chat.ask("Summarise.", {"text": "One more word. " * 3000}, {"type": "object"})


def test_mcp_extracts_with_the_model_that_it_is_given(path, settings):
    flags = ["--embedder", "none", "--extractor", "openai:small", "--base-url", settings["base_url"]]
    server = StdioServerParameters(
        command=COMMAND[0], args=[*COMMAND[1:], "mcp", str(path), *flags], env=dict(os.environ)
    )

    async def main():
        async with Client(server) as client:
            said = {"text": "I live in Tarnwick.", "speaker": "Nia", "user_id": "nia"}
            assert not (await client.call_tool("memory_write", said)).is_error
            return (await client.call_tool("memory_facts", {"user_id": "nia"})).structured_content["facts"]

    with worlddb.open(path, embedder=None) as db:
        db.world("").define("lives_in", single=True)
    assert "Tarnwick" in [fact["value"] for fact in asyncio.run(main())]


def test_consolidation_stores_the_models_summary(path, settings):
    with worlddb.open(path, embedder=None) as db:
        for text in ("I live in Tarnwick.", "I work as a vet.", "My dog is called Pepper.", "I play the oboe."):
            say(db.world("nia"), text, "2020-01-05")
        db.consolidate(summarizer=worlddb.LLMSummarizer("small", **settings))
        assert db.stats().consolidation_error is None
        (summary,) = db.world("nia").list(type="summary").nodes
        assert summary.metadata["by"] == "small" and len(summary.text) <= 300
        assert any(word in summary.text for word in ("Tarnwick", "vet", "Pepper", "oboe"))
