"""Runs the examples of README.md and docs/*.md, checks what they show, and checks their relative links.

A page's ```python blocks run in order, in one namespace, in an empty temporary folder. They show results in three ways:

    expression  # => value        the two must be equal; the value is Python, evaluated in the page's namespace
    statement  # raises Rejected  it must raise that class: one of worlddb's errors, or a built-in one
    print(...)                    a ```text block right after the example holds exactly what the example prints

The comment goes on the statement's last line, at any depth of indentation. It fails if that line is never run.
The `worlddb` lines of its ```sh blocks run too, and must succeed.
Use another language tag, such as ```text, for code that is not to be run.
"""

import ast
import builtins
import io
import re
import shlex
import tokenize
from contextlib import redirect_stdout
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from typer.testing import CliRunner

import worlddb
from worlddb import limits
from worlddb.surfaces.cli import app

ROOT = Path(__file__).parent.parent
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *MANUAL]

EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n*```text\n(.*?)^```$)?", re.MULTILINE | re.DOTALL)
FENCED = re.compile(r"^```.*?^```$", re.MULTILINE | re.DOTALL)
CLAIM = re.compile(r"#\s*(=>|raises\b)\s*(.+)")


class Claims(ast.NodeTransformer):
    """Turns each statement that ends in a claim into a check of it."""

    def __init__(self, source):
        tokens = tokenize.generate_tokens(io.StringIO(source).readline)
        comments = [token for token in tokens if token.type == tokenize.COMMENT]
        self.claims = {each.start[0]: found.groups() for each in comments if (found := CLAIM.match(each.string))}
        self.unchecked = set(self.claims)

    def visit(self, node):
        if not isinstance(node, ast.stmt) or hasattr(node, "body") or node.end_lineno not in self.claims:
            return self.generic_visit(node)
        line = node.end_lineno
        kind, shown = self.claims[line]
        if kind == "=>":
            assert isinstance(node, ast.Expr), f"line {line}: only an expression can show a value"
            check = f"__claims__.equal({line}, ({ast.unparse(node)}), ({shown}))"
        else:
            check = f"with __claims__.raises({line}, {shown!r}): {ast.unparse(node)}"
        return ast.increment_lineno(ast.parse(check), line - 1).body[0]

    def equal(self, line, value, shown):
        assert value == shown, f"line {line}"
        self.unchecked.discard(line)

    def raises(self, line, name):
        self.unchecked.discard(line)
        return pytest.raises(getattr(worlddb, name, None) or getattr(builtins, name))


def run_examples(text, name="page"):
    namespace = {"__name__": "example"}
    for example in EXAMPLE.finditer(text):
        # Padded, so that a failure gives the line of the page.
        source = "\n" * text.count("\n", 0, example.start(1)) + example[1]
        claims = namespace["__claims__"] = Claims(source)
        with redirect_stdout(io.StringIO()) as printed:
            exec(compile(claims.visit(ast.parse(source)), name, "exec"), namespace)
        assert not claims.unchecked, "these lines show a result, and were not run"
        if example[2] is not None:
            assert printed.getvalue() == example[2]


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def commands(page):
    blocks = re.findall(r"(?s)```sh\n(.*?)```", page.read_text(encoding="utf-8"))
    return re.findall(r"(?m)^worlddb (.*)$", "".join(blocks))


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))


def broken_links(page):
    for link in links(page):
        url = urlsplit(link)
        target = page.parent / unquote(url.path) if url.path else page
        if not url.scheme and (not target.exists() or (url.fragment and url.fragment not in anchors(target))):
            yield link


@pytest.mark.parametrize("page", [p for p in PAGES if b"```python" in p.read_bytes()], ids=lambda page: page.name)
def test_examples_do_what_they_show(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    assert len(EXAMPLE.findall(text)) == text.count("```python"), "an indented or unclosed block would not be run"
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    run_examples(text, str(page))


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_commands_run(page, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    for command in commands(page):
        result = CliRunner().invoke(app, shlex.split(command, comments=True), catch_exceptions=False)
        assert (result.exit_code, bool(result.stdout)) == (0, True), f"{command}: {result.output}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_lead_somewhere(page):
    assert list(broken_links(page)) == []


def test_the_manuals_first_page_links_to_every_other():
    assert {page.name for page in MANUAL} - set(links(ROOT / "docs" / "index.md")) == {"index.md"}


def test_the_limits_page_states_every_limit():
    stated = set(re.findall(r"\d+(?:,\d{3})*", prose(ROOT / "docs" / "limits.md")))
    assert {name for name, value in vars(limits).items() if name.isupper() and f"{value:,}" not in stated} == set()


@pytest.mark.parametrize(
    "example",
    [
        "1 + 1  # => 3\n```\n",
        "if True:\n    1 + 1  # => 3\n```\n",
        "if False:\n    1 + 1  # => 2\n```\n",
        "total = 1 + 1  # => 2\n```\n",
        "1 + 1\n# => 2\n```\n",
        "int('1')  # raises ValueError\n```\n",
        "print(1)\n```\n\n```text\n2\n```\n",
    ],
)
def test_a_wrong_example_fails(example):
    with pytest.raises((AssertionError, pytest.fail.Exception)):
        run_examples("```python\n" + example)


def test_a_wrong_link_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `top`\n[a](#the-top) [b](page.md#bottom) [`c`](gone.md) [d](https://example.org)")
    assert list(broken_links(page)) == ["page.md#bottom", "gone.md"]
