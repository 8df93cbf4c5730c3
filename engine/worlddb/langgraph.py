"""WorldDB for LangGraph: a store for long-term memory, and a checkpointer. It needs the extra `langgraph`."""

from importlib.util import find_spec

if find_spec("langgraph") is None:
    raise ImportError("worlddb.langgraph needs an extra. Install it with pip install 'worlddb[langgraph]'.")

from worlddb.surfaces.langgraph.saver import WorldDBSaver
from worlddb.surfaces.langgraph.store import WorldDBStore

__all__ = ["WorldDBSaver", "WorldDBStore"]
