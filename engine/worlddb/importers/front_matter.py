"""The fields at the head of a note: YAML between lines of `---`, or TOML between lines of `+++`."""

import re
import tomllib
from collections.abc import Iterator
from typing import Any

import yaml

from worlddb import limits
from worlddb.importers.lines import check_text
from worlddb_ledger import InvalidInput

# A rule at the top of a note opens no front matter: the first line that is no comment must name a field.
_OPENING = re.compile(
    r"""\s*+(?:(?P<yaml>---)[ \t]*\n(?=(?:[ \t]*+(?:\#.*)?\n)*+(?:---|[ \t]*[\w"'][^:\n]{0,80}:\s))
    |\+\+\+[ \t]*\n)(?P<body>(?s:.*?))^(?(yaml)(?:---|\.\.\.)|\+\+\+)[ \t]*(?:\n|\Z)""",
    re.VERBOSE | re.MULTILINE,
)
_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,14})(\.\d{0,8}[1-9])?")
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}


def has_front_matter(opening: str) -> bool:
    return _OPENING.match(opening) is not None


def read_front_matter(opening: str) -> tuple[dict[str, Any], int]:
    """Return the fields, and how many lines they take."""
    if (found := _OPENING.match(opening)) is None:
        return {}, 0
    body = check_text(found["body"])
    try:
        if found["yaml"]:
            fields = _plain(yaml.compose(body, yaml.BaseLoader), iter(range(limits.METADATA_BYTES))) or {}
        else:
            fields = tomllib.loads(body)
    except (yaml.YAMLError, tomllib.TOMLDecodeError, RecursionError) as error:
        cause = getattr(error, "problem", None) or str(error)[:100]
        line = f" in its line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise InvalidInput(f"The front matter cannot be read: {cause}{line}. Put that value in quotes.") from None
    return (fields, found[0].rstrip("\n").count("\n") + 1) if isinstance(fields, dict) else ({}, 0)


def _plain(node: yaml.Node | None, budget: Iterator[int]) -> Any:
    """YAML's own types would make 007 a 7, 12:30 a 750 and Norway's code false. Aliases can multiply without end."""
    if next(budget, None) is None:
        raise InvalidInput("The front matter has too many values. Move them to the text.")
    if isinstance(node, yaml.SequenceNode):
        return [_plain(each, budget) for each in node.value]
    if isinstance(node, yaml.MappingNode):
        if not all(isinstance(name, yaml.ScalarNode) for name, _ in node.value):
            raise InvalidInput("The front matter has a template's {{...}}. Fill it in, or put it in quotes.")
        if len(fields := {name.value: _plain(each, budget) for name, each in node.value}) < len(node.value):
            raise InvalidInput("The front matter gives a field twice. Keep one.")
        return fields
    if not isinstance(node, yaml.ScalarNode) or node.style:
        return node and node.value
    if number := _NUMBER.fullmatch(node.value):
        return float(node.value) if number[1] else int(node.value)
    return _WORDS.get(node.value.lower(), node.value)
