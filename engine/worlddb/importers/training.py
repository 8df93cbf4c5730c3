"""An example from a training set: ShareGPT, Alpaca, a prompt and its completion, or a pair of which one was chosen."""

import json
import re
from collections import Counter
from typing import Any

from blake3 import blake3

from worlddb.importers.chats import read_chat
from worlddb.importers.fields import beside, counted, kept, others
from worlddb.importers.records import Changed, Record, Settings, folded
from worlddb_ledger import InvalidInput

_ROLES = {"chatgpt": "assistant", "bard": "assistant", "bing": "assistant", "function_call": "assistant"}
_ROLES |= {"observation": "tool", "function_response": "tool"}
_PROMPTS = ("messages", "conversations", "conversation", "instruction", "prompt", "question", "input")
_CHOSEN = ("chosen", "preferred_output", "completion")
_REJECTED = ("rejected", "non_preferred_output")
_SPEAKER = re.compile(r"\n\n(Human|Assistant): ?")


def read_example(value: dict[str, Any], settings: Settings) -> Record:
    fields = {name: each for name, each in folded(value).items() if each is not None}
    source = next((name for name in _PROMPTS if name in fields), None)
    asked = fields.pop(source or "", [])
    if source in ("messages", "conversations") and not isinstance(asked, list):
        raise InvalidInput(f"{source!r} must be a list, not {type(asked).__name__}.")
    if isinstance(asked, dict) and "messages" in asked:
        fields, asked = others(asked, ["messages"]) | fields, asked["messages"]
    if source == "instruction" and isinstance(asked, str) and isinstance(fields.get("input"), str):
        asked = f"{asked}\n{fields.pop('input')}".strip()
    asked = _turns(asked, "user")
    if source == "instruction" and isinstance(history := fields.get("history"), list):
        if not all(isinstance(pair, list) and len(pair) == 2 for pair in fields.pop("history")):
            raise InvalidInput("'history' must be a list of pairs, each a question and its answer.")
        asked[:0] = [each for pair in history for each in (*_turns(pair[0], "user"), *_turns(pair[1], "assistant"))]
    answers = _CHOSEN if source in ("messages", "conversations") else (*_CHOSEN, "output", "response", "answer")
    answer = _turns(fields.pop(next((name for name in answers if name in fields), ""), []), "assistant")
    # Some sets repeat the prompt before each answer.
    repeats = answer[: len(asked)] == asked or (len(answer) > 1 and answer[-2:-1] == asked)
    messages = answer if repeats else asked + answer
    rejected = sum(bool(fields.pop(name, None)) for name in _REJECTED)
    if not messages and source != "messages":
        record = Record(skipped={"empty conversations": 1})
    elif source == "conversations":
        record = _read_sharegpt(fields, messages, asked, settings)
    else:
        record = read_chat(fields | {"messages": messages}, settings)
    record.skipped["rejected answers"] = rejected
    return record


def _turns(given: object, role: str) -> list[Any]:
    if isinstance(given, str):
        before, *parts = _SPEAKER.split(given)
        if parts and not before:
            return [{"role": who.lower(), "content": text} for who, text in zip(parts[::2], parts[1::2], strict=True)]
        return [{"role": role, "content": given}]
    return list(map(_turn, given if isinstance(given, list) else [given]))


def _turn(turn: Any) -> Any:
    if not isinstance(turn, dict) or "from" not in (fields := folded(turn)) or "role" in fields:
        return turn
    if "value" not in fields:
        raise InvalidInput("This is not as ShareGPT writes it: a turn has no 'value'. Correct or remove it.")
    role = str(fields.pop("from")).lower()
    return {"role": _ROLES.get(role, role), "content": fields.pop("value")} | fields


def _read_sharegpt(fields: dict[str, Any], messages: list[Any], asked: list[Any], settings: Settings) -> Record:
    if not all(isinstance(each, dict) for each in messages):
        raise InvalidInput("This is not as ShareGPT writes it: a turn is no object. Correct or remove it.")
    name, unread = fields.pop("id", ""), Counter[str]()
    unread += counted(others({each: fields.pop(each, None) for each in ("system", "tools")}, ()))
    shared, turns = kept(others(fields, ()), unread), []
    for each in map(folded, messages):
        own = {field: each.pop(field, None) for field in ("role", "content")}
        own |= {field: each.pop(field) for field in ("tool_calls", "tool_call_id") if field in each}
        turns.append(own | {"metadata": beside(shared, kept(others(each, ()), unread))})
    # Stored keys are made from this name, so its digest must not change.
    opening = [{"role": each["role"], "content": each["content"]} for each in turns[: len(asked)]]
    opening = [each for each in opening if each["role"] != "system"][:2]
    session = f"chat-{blake3(json.dumps(opening).encode()).hexdigest(8)}" if name == "" else str(name)
    record = read_chat({"messages": turns, "session": session}, settings)
    record.unread += unread
    record.is_unnamed = name == "" and "at" not in settings.defaults
    record.incidental = {field for each in turns for field in each["metadata"]}
    record.changed = Changed.SAME_MESSAGE
    return record
