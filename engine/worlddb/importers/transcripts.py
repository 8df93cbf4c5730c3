"""The transcripts of Claude Code and of Codex. Each is read twice, since a later line can take back earlier ones."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from worlddb.importers.branches import OFF_BRANCH
from worlddb.importers.dates import read_time
from worlddb.importers.fields import bare, counted, others
from worlddb.importers.markup import MARKS, Cleaner
from worlddb.importers.records import Abandoned, Changed, Record, Settings, attempt, of_messages
from worlddb_ledger import InvalidInput

# Each call gives every value with its line, from the start of the file.
Values = Callable[[], Iterator[tuple[int, Any]]]
Fields = dict[str, Any]

_CLAUDE_SIGNS = {"parentuuid", "sessionid", "leafuuid", "snapshot"}
_CLAUDE_USED = ("type", "uuid", "parentUuid", "sessionId", "timestamp", "message", "cwd", "gitBranch", "agentId")
_CLAUDE_FLAGS = ("isSidechain", "isMeta", "isCompactSummary", "isApiErrorMessage")
_CODEX_USED = ("type", "role", "content", "name", "arguments", "input", "action", "call_id", "output")
_CODEX_LINES = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")


def reader_of(first: object) -> Callable[[Values, Settings], Iterator[Record]] | None:
    """By the file's first value."""
    line = _fields(first)
    if not line.keys().isdisjoint(("role", "memory", "messages")):
        return None
    if ("payload" in line and line.get("type") in _CODEX_LINES) or line.keys() >= {"id", "timestamp", "instructions"}:
        return _read_codex
    is_ours = "content" in line and line.get("type") not in ("queue-operation", "system")
    return _read_claude_code if "type" in line and not is_ours and not _CLAUDE_SIGNS.isdisjoint(line) else None


def _fields(value: object) -> Fields:
    fields = {bare(name): each for name, each in value.items()} if isinstance(value, dict) else {}
    return fields | {"type": kind.strip().lower()} if isinstance(kind := fields.get("type"), str) else fields


def _read_claude_code(values: Values, settings: Settings) -> Iterator[Record]:
    rewound, abandoned = _rewound(values), defaultdict[str, set[str]](set)

    def read(value: object) -> Record:
        line = _checked(value)
        if (kind := _unsaid(line)) is not None:
            return _bookkeeping(kind)
        if not line.get("sessionid") or not line.get("uuid") or "content" not in _fields(line.get("message")):
            raise InvalidInput("This is not as Claude Code writes it: it lacks a sessionId, a uuid or a message.")
        session, message = str(line["sessionid"]), _fields(line["message"])
        key = f"{session}/{line['uuid']}"
        if line.get("issidechain"):
            session += f"/{line.get('agentid') or 'agent'}"
        if str(line["uuid"]) in rewound:
            abandoned[session].add(key)
            return Record(skipped={OFF_BRANCH: 1})
        context = {"cwd": line.get("cwd"), "git_branch": line.get("gitbranch"), "model": message.get("model")}
        said = {"role": line["type"], "content": message["content"]}
        record = _record(said, session, key, line.get("timestamp"), context, settings)
        record.unread = counted(others(value, _CLAUDE_USED + _CLAUDE_FLAGS))
        record.unread += counted(others(line["message"], ("role", "content", "model", "type")), "message.")
        return record

    yield from (attempt(f"Line {number}", read, value) for number, value in values())
    yield from (Record(abandoned=Abandoned(*each)) for each in abandoned.items())


def _unsaid(line: Fields) -> str | None:
    """What the line is, if it is nothing that the user or the model said."""
    if line.get("type") not in ("user", "assistant"):
        return str(line.get("type"))
    return next((flag for flag in _CLAUDE_FLAGS[1:] if line.get(bare(flag))), None)


def _rewound(values: Values) -> set[str]:
    """A prompt is taken back, with all that followed it, by a later one in its place. Parallel tool calls stay."""
    # For each line, the nearest message at or above it.
    places, prompts, children = dict[str, str | None](), dict[str, str](), defaultdict[str, list[str]](list)
    pending = []
    for _, value in values():
        line = _fields(value)
        if not isinstance(name := line.get("uuid"), str) or name in places:
            continue
        children[parent := str(line.get("parentuuid") or line.get("logicalparentuuid"))].append(name)
        place = places.get(parent)
        places[name] = name if line.get("type") in ("user", "assistant") else place
        is_users = line.get("type") == "user" and _unsaid(line) is None and not line.get("issidechain")
        if place and is_users and _is_prompt(_fields(line.get("message")).get("content")):
            pending += [prompts[place]] if place in prompts else []
            prompts[place] = name
    rewound = set[str]()
    while pending:
        if (name := pending.pop()) not in rewound:
            rewound.add(name)
            pending += children[name]
    return rewound


def _is_prompt(content: object) -> bool:
    parts = _cleaned(content, Cleaner().prompt, str)
    texts = [each.get("text") if isinstance(each, dict) else each for each in parts]
    is_result = any(isinstance(each, dict) and each.get("type") == "tool_result" for each in parts)
    return not is_result and any(
        isinstance(text, str) and text and not text.startswith("[Request int") for text in texts
    )


def _read_codex(values: Values, settings: Settings) -> Iterator[Record]:
    undone, abandoned, context = _rolled_back(values), defaultdict[str, set[str]](set), Fields()
    session, is_fork, counts = "", False, defaultdict[str, int](int)

    def read(number: int, value: object) -> Record:
        nonlocal session, is_fork
        at, (kind, payload) = _checked(value).get("timestamp"), _codex_line(value)
        # A fork goes on with a copy of its source's lines, the first included.
        if kind == "session_meta" and not (is_fork and not payload.get("forked_from_id")):
            session, is_fork = str(payload.get("id") or ""), bool(payload.get("forked_from_id"))
            context.update(cwd=payload.get("cwd"), git_branch=_fields(payload.get("git")).get("branch"), model=None)
            context["started"] = payload.get("timestamp")
            return Record(unread=counted(others(payload, ("id", "cwd", "git", "timestamp")), "payload."))
        if kind == "turn_context":
            context.update({name: payload[name] for name in ("cwd", "model") if name in payload})
        if kind != "response_item":
            return _bookkeeping(kind)
        if not session:
            raise InvalidInput("No session_meta line with an id comes before it. Import the whole transcript.")
        counts[session] += 1
        key, kind = f"{session}/{counts[session]}", str(payload.get("type")).strip().lower()
        if number in undone:
            abandoned[session].add(key)
            return Record(skipped={OFF_BRANCH: 1})
        if kind == "message":
            said = {"role": payload.get("role"), "content": payload.get("content")}
        elif kind.endswith("_call"):
            said = {"role": "assistant", "content": [payload]}
        elif kind.endswith("_call_output"):
            said = {"role": "user", "content": [_codex_result(payload)]}
        else:
            return _bookkeeping(kind)
        metadata = {name: context.get(name) for name in ("cwd", "git_branch", "model")}
        record = _record(said, session, key, at or context["started"], metadata, settings)
        record.unread = counted(others(payload, _CODEX_USED), "payload.")
        return record

    yield from (attempt(f"Line {number}", read, place, value) for place, (number, value) in enumerate(values()))
    yield from (Record(abandoned=Abandoned(*each)) for each in abandoned.items())


def _codex_line(value: object) -> tuple[str, Fields]:
    """Early versions wrote the payloads alone."""
    line = _fields(value)
    is_wrapped = "payload" in line
    payload = line["payload"] if is_wrapped else value
    fields = {name.lower(): each for name, each in payload.items()} if isinstance(payload, dict) else {}
    if is_wrapped:
        return str(line.get("type")), fields
    return "response_item" if "type" in line else "session_meta" if "id" in line else "state", fields


def _codex_result(payload: Fields) -> Fields:
    output, failed = payload.get("output"), False
    # A shell's output may be JSON inside the string.
    with suppress(ValueError, RecursionError, TypeError, KeyError):
        inner = json.loads(output or "")
        if len(inner) == 2:
            output, failed = inner["output"], bool(inner["metadata"]["exit_code"])
    if isinstance(output, dict) and "content" in output:
        output, failed = output["content"], output.get("success") is False
    return {"type": "tool_result", "call_id": payload.get("call_id"), "content": output, "is_error": failed}


def _rolled_back(values: Values) -> set[int]:
    """The places of the values in the turns that were undone."""
    turns, undone = list[int](), set[int]()
    done_until: list[int] = []
    for place, (_, value) in enumerate(values()):
        kind, payload = _codex_line(value)
        if kind == "response_item":
            done_until.append(place)
            if payload.get("role") == "user" and _is_prompt(payload.get("content")):
                turns.append(place)
        elif payload.get("type") == "thread_rolled_back" and isinstance(count := payload.get("num_turns"), int):
            for _ in range(min(count, len(turns))):
                start = turns.pop()
                while done_until and done_until[-1] >= start:
                    undone.add(done_until.pop())
    return undone


def _checked(value: object) -> Fields:
    if not isinstance(value, dict):
        raise value if isinstance(value, InvalidInput) else InvalidInput("A transcript's line must be an object.")
    return _fields(value)


def _bookkeeping(kind: str) -> Record:
    return Record(skipped={f"the agent's own lines ({kind[:40]})": 1})


def _record(said: Fields, session: str, key: str, at: object, context: Fields, settings: Settings) -> Record:
    cleaner = Cleaner()
    content = _cleaned(said["content"], cleaner.prompt if said["role"] == "user" else cleaner.chatgpt, cleaner.output)
    own = {"session": session, "key": key, "at": read_time(at or None, "timestamp", settings.date_order)}
    record = of_messages(said | own | {"content": content}, settings, metadata=others(context, ()))
    record.skipped[MARKS], record.changed = cleaner.count, Changed.SAME_MESSAGE
    return record


def _cleaned(content: object, text: Callable[[str], str], output: Callable[[str], str] | None = None) -> list[Any]:
    parts: list[Any] = []
    for part in content if isinstance(content, list) else [] if content is None else [content]:
        if isinstance(part, dict) and isinstance(part.get("text"), str):
            parts.append(part | {"text": text(part["text"])})
        elif isinstance(part, dict) and output and part.get("type") == "tool_result":
            parts.append(part | {"content": _cleaned(part.get("content"), output)})
        else:
            parts.append(text(part) if isinstance(part, str) else part)
    return parts
