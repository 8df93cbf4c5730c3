"""A LangGraph graph whose working memory and long-term memory are both in one store. Needs the extra `langgraph`."""

import operator
import tempfile
from typing import Annotated, TypedDict

from langgraph.config import get_store
from langgraph.graph import START, StateGraph

import worlddb
from worlddb.langgraph import WorldDBSaver, WorldDBStore


class State(TypedDict):
    said: Annotated[list[str], operator.add]
    reply: str


def respond(state: State):
    store, message, turn = get_store(), state["said"][-1], len(state["said"])
    found = store.search(("nia",), query=message, limit=1)
    store.put(("nia",), f"turn {turn}", {"text": message})
    return {"reply": f"turn {turn}: " + (f"you told me: {found[0].value['text']}" if found else "noted")}


builder = StateGraph(State).add_node(respond).add_edge(START, "respond")
with tempfile.TemporaryDirectory() as folder:
    for message in ("I am allergic to hazelnuts.", "What must I not eat?"):
        # Opened afresh for each turn, as after a restart.
        with worlddb.open(folder) as db:
            graph = builder.compile(checkpointer=WorldDBSaver(db), store=WorldDBStore(db))
            print(graph.invoke({"said": [message]}, {"configurable": {"thread_id": "1"}})["reply"])
