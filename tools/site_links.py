"""A hook for MkDocs. The pages link to files of the project outside docs/, so the site gets a copy of each, as text."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent
OUTWARD = re.compile(r"\]\(\.\./([^)#\s]+)(?:#[^)\s]*)?\)")


def on_files(files, config):
    for name in {name for page in files.documentation_pages() for name in OUTWARD.findall(page.content_string)}:
        path = ROOT / name
        text = "\n".join(sorted(each.name for each in path.glob("[!._]*"))) if path.is_dir() else path.read_bytes()
        files.append(File.generated(config, f"source/{name}.txt", content=text))


def on_page_markdown(markdown, **_):
    return OUTWARD.sub(r"](source/\1.txt)", markdown)
