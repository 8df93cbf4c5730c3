"""Cuts long text into passages, so that each can be embedded and quoted by itself."""

import re
from collections.abc import Callable, Iterator

Span = tuple[int, int]

# Counted in UTF-8 bytes, which follow tokens across scripts better than characters do.
PASSAGE_BYTES = 640
_UNSPLIT_BYTES = 24
# Nobody repeats this much by chance.
_PHRASE_SPACES, _PHRASE_BYTES = 3, 24
_STOPS = ".!。！"

_SENTENCE_END = re.compile(r"(?<=[^\d\s][.!?])\s+|(?<=\d\d\d[.!?])\s+|(?<=[。！？])|\n\s*")
# The same in a reversed text, up to white space. `re` skips quickly to a leading class.
_REVERSED_END = re.compile(r"[\s。！？](?:(?<=[\n。！？])|[.!?](?:[^\d\s]|\d\d\d))")


def split_passages(text: str, limit_bytes: int = PASSAGE_BYTES) -> list[Span]:
    """Return character spans that cover `text` in order: as many whole sentences as fit the limit."""
    if len(text.encode()) <= limit_bytes:
        return [(0, len(text))]
    spans: list[Span] = []
    used = 0
    for start, end in _pieces(text, limit_bytes):
        size = len(text[start:end].encode())
        if spans and used + size <= limit_bytes:
            spans[-1] = (spans[-1][0], end)
            used += size
        else:
            spans.append((start, end))
            used = size
    return spans


def split_to_fit(text: str, fits: Callable[[str], bool], limit_bytes: int = PASSAGE_BYTES) -> list[Span]:
    """As `split_passages`, but one that is too long for a model is cut again."""
    spans: list[Span] = []
    for start, end in split_passages(text, limit_bytes):
        size = len((passage := text[start:end]).encode())
        if size <= _UNSPLIT_BYTES or fits(passage.strip()):
            spans.append((start, end))
        else:
            spans += [(start + first, start + last) for first, last in split_to_fit(passage, fits, size * 2 // 3)]
    return spans


def find_sentence(text: str, sentence: str) -> Span | None:
    """Return where `text` has it, whatever the case. A few words count only if they are a whole sentence there."""
    wanted, lowered = sentence.strip().lower().replace("\n", " "), text.lower().replace("\n", " ")
    if wanted not in lowered:
        return None
    if len(lowered) != len(text):
        lowered = "".join(each.lower()[0] for each in text).replace("\n", " ")
        wanted = "".join(each.lower()[0] for each in sentence.strip()).replace("\n", " ")
    if wanted.count(" ") >= _PHRASE_SPACES or len(wanted.encode()) >= _PHRASE_BYTES:
        return (start, start + len(wanted)) if (start := lowered.find(wanted)) >= 0 else None
    wanted = wanted.rstrip(_STOPS)
    return next(
        (span for span in split_sentences(text) if lowered[slice(*span)].strip().rstrip(_STOPS) == wanted), None
    )


def split_sentences(text: str) -> Iterator[Span]:
    """Yield the span of each sentence or line, with the white space that follows it."""
    start = 0
    for boundary in _SENTENCE_END.finditer(text):
        if boundary.start() > start:
            yield start, boundary.end()
            start = boundary.end()
    if start < len(text):
        yield start, len(text)


def last_sentence(text: str) -> str:
    """Return the last that `split_sentences` yields, stripped. It is looked for from the end."""
    text = text.rstrip()
    end = _REVERSED_END.search(text[::-1], 1)
    return (text[-end.start() :] if end else text).lstrip()


def _pieces(text: str, limit_bytes: int) -> Iterator[Span]:
    """Yield sentences, cutting one that is over the limit at a space where it has one."""
    for start, end in split_sentences(text):
        while start < end:
            fitting = text[start : min(end, start + limit_bytes)].encode()[:limit_bytes].decode(errors="ignore")
            length = len(fitting)
            if start + length < end:
                length = fitting.rfind(" ", length // 2) + 1 or length
            yield start, start + length
            start += length
