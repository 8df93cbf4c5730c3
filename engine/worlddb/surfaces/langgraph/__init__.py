"""The classes that `worlddb.langgraph` exports."""
