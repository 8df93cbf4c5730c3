"""What a node's line must satisfy by itself. Anyone can compute an id, so a matching one is not enough."""

from worlddb import limits
from worlddb.inputs.values import as_id, as_json, as_name
from worlddb.upkeep.exports.lines import NodeLine, to_us
from worlddb_ledger import MEMORIES, Body, Content, InvalidInput, Kind, Moment, Value

_KINDS = {kind.name.lower(): kind for kind in Kind}
_ABOUT_AN_ENTITY = (Kind.TIMELINE, Kind.ALIAS, Kind.PROPOSAL)
# A fact's text spells out its subject and predicate as well as its value.
_TEXT_CHARACTERS = limits.TEXT_CHARACTERS + 3 * limits.NAME_CHARACTERS


def damaged(cause: str) -> InvalidInput:
    return InvalidInput(f"{cause}. Undo any edit to the file, or export it again.")


def checked_kind(line: NodeLine) -> Kind:
    if (kind := _KINDS.get(line.kind)) is None:
        raise damaged(f"The kind {line.kind!r:.40} is unknown")
    fits = (line.about is not None) == (kind in _ABOUT_AN_ENTITY) and (line.nonce is None) == (line.content is None)
    if kind is Kind.FACT:
        fits = fits and line.timeline is not None and line.at is not None
        fits = fits and (line.valid_to is None or to_us(line.valid_to) > to_us(line.at or 0))
    if not fits:
        raise damaged(f"Its fields do not fit the kind {line.kind}")
    return kind


def checked_body(line: NodeLine, kind: Kind, content: Content) -> Body:
    body = Body.of(content, bytes.fromhex(line.nonce or ""))
    if body.id.hex() != line.id:
        raise damaged("The content does not match its id")
    limits.check_limit(len(content.text), _TEXT_CHARACTERS, "Characters in the text", "Export it again.")
    as_json(content.metadata, "metadata", limits.METADATA_DEPTH)
    try:
        fits = _times_fit(line, kind, content) and _fits(line, kind, content)
    except (ValueError, TypeError, OverflowError, KeyError):
        fits = False
    if not fits:
        raise damaged(f"The content does not fit the rest of this {line.kind}")
    return body


def _times_fit(line: NodeLine, kind: Kind, content: Content) -> bool:
    """The times outside the id are those inside it, but for the start of a fact that stated none."""
    at, valid_to = (None if time is None else to_us(time) for time in (line.at, line.valid_to))
    start = content.at or (Moment(at) if kind is Kind.FACT and at is not None else None)
    given = [None if moment is None else Moment.of(moment.to_datetime()).us for moment in (start, content.valid_to)]
    return given == [at, valid_to]


def _fits(line: NodeLine, kind: Kind, content: Content) -> bool:
    metadata = content.metadata
    if kind not in MEMORIES and (line.passages or line.vectors or content.key is not None):
        return False
    if content.part is not None and not 0 <= content.part[0] < content.part[1] < 2**32:
        return False
    if kind is Kind.FACT:
        value = Value(*content.value or ())
        is_value = as_id(value.data) if value.form == "entity" else value.key()
        return bool(content.subject and content.predicate and is_value) and isinstance(value.data, str | int | float)
    if content.predicate is not None:
        return False
    match kind:
        case Kind.WORLD | Kind.SESSION if line.home is not None:
            return bool(as_name(content.text, "The name"))
        case Kind.DOCUMENT:
            as_json(content.value, "value", limits.METADATA_DEPTH + 1)
            return bool(content.subject)
        case Kind.SUMMARY if content.implied:
            return type(metadata["level"]) is int and 0 < metadata["level"] < 256 and {"of", "by"} <= metadata.keys()
        case Kind.RETENTION:
            bounds = (each for each in (metadata["max_age_us"], metadata.get("max_bytes")) if each is not None)
            return all(type(each) is int and each >= 0 for each in bounds) and isinstance(metadata["events"], bool)
        case Kind.PROPOSAL:
            has_ends = all(as_id(metadata[end]) for end in ("source", "target"))
            return has_ends and isinstance(metadata["tier"], str) and isinstance(metadata["score"], int | float)
    return True
