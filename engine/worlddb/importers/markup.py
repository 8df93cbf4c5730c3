"""Takes out of a text the marks that its app would have drawn as something else."""

import json
import re
from contextlib import suppress

MARKS = "marks inside texts, such as citations"

# ChatGPT puts a kind and its fields between characters of private use. Earlier it cited as 【3†source】.
_CHATGPT = re.compile(
    " ?\ue200(?:([^\ue200\ue201]*+)\ue201|[\\w\ue202]*+)| ?【[^【】†\n]{0,40}†[^【】\n]{0,200}】|[\ue201-\ue206]"
)
_CLAUDE = re.compile(r"<antThinking>[^<]*+</antThinking>|</?(?:antArtifact|antml:cite)\b[^<>]*+>")
_NOT_SHOWN = re.compile(r"```\s*+This block is not supported on your current device yet\.\s*+```")
_COLOURS = re.compile(r"\x1b\[[0-9;?]*+[A-Za-z]")
# What a coding agent puts in the user's turn, though the user did not write it.
_INJECTED = (
    "system-reminder|local-command-caveat|local-command-stdout|local-command-stderr|command-message|ide_opened_file"
    "|ide_selection|task-notification|user-prompt-submit-hook|environment_context|user_instructions|skill"
    "|turn_aborted|subagent_notification|recommended_plugins|goal_context|codex_internal_context"
)
_OPENS_INJECTED = re.compile(rf"^[ \t]*<({_INJECTED})>|\A# AGENTS\.md instructions\b", re.MULTILINE)
_OPENS_REMINDER = re.compile(r"^<(system-reminder)>", re.MULTILINE)
_WRAPPERS = re.compile(
    r"</?(?:command-name|command-args|bash-input|bash-stdout|bash-stderr|tool_use_error|user_shell_command)>"
    r"|\A</?image(?: name=[^<>]*+)?>\Z"
)


class Cleaner:
    """Counts what it takes out."""

    def __init__(self) -> None:
        self.count = 0

    def chatgpt(self, text: str) -> str:
        text, count = _CHATGPT.subn(_shown, text)
        self.count += count
        return text

    def claude(self, text: str) -> str:
        return self._without(_NOT_SHOWN, self._without(_CLAUDE, text))

    def prompt(self, text: str) -> str:
        return self._unwrapped(text, _OPENS_INJECTED)

    def output(self, text: str) -> str:
        """A tool may well show a file that has such tags, so fewer are looked for."""
        return self._unwrapped(text, _OPENS_REMINDER)

    def _unwrapped(self, text: str, opens: re.Pattern[str]) -> str:
        pieces, at, before, unclosed = [], 0, self.count, set()
        for found in opens.finditer(text):
            closing = f"</{found[1] or 'INSTRUCTIONS'}>"
            if found.start() < at or closing in unclosed:
                continue
            if (end := text.find(closing, found.end())) < 0:
                unclosed.add(closing)
                continue
            pieces.append(text[at : found.start()])
            at, self.count = end + len(closing), self.count + 1
        text = self._without(_WRAPPERS, self._without(_COLOURS, "".join(pieces) + text[at:]))
        return text if self.count == before else text.strip()

    def _without(self, marks: re.Pattern[str], text: str) -> str:
        text, count = marks.subn("", text)
        self.count += count
        return text


def _shown(mark: re.Match[str]) -> str:
    """A name or a link is part of the sentence, and a citation or a widget is not."""
    kind, *fields = (mark[1] or "").split("\ue202")
    words = ""
    if fields and kind.endswith("entity"):
        words = fields[0]
        with suppress(ValueError, RecursionError):
            named = json.loads(words)
            words = str(named[:2][-1]) if isinstance(named, list) and named else ""
    elif fields and kind in ("url", "link", "link_title", "video"):
        words = fields[0] + (f" ({fields[1]})" if fields[1:] and fields[1].startswith("http") else "")
    return words and " " * mark[0].startswith(" ") + words
