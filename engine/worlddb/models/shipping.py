"""Puts a hub model into a folder that runs it, and counts tokens, on a machine with no network."""

import json
import shutil
import tempfile
from pathlib import Path

from worlddb.models import counting
from worlddb.models.conversion import converted
from worlddb.models.files import (
    DEFAULT_MODEL,
    MULTILINGUAL_MODEL,
    MULTILINGUAL_PIN,
    UNPINNED,
    ModelFiles,
    digest_of,
    hub_files,
    locate,
    unstated_prompts,
)
from worlddb.models.runtime import LoadedModel, loading
from worlddb_ledger import InvalidInput, Unavailable

_REMEDY = "Check its name, and run this on a machine that has a network."


def ship_model(spec: str, folder: Path) -> str:
    """Return the model's hub name. The folder gives the same vectors as that name does."""
    name, pin = (MULTILINGUAL_MODEL, MULTILINGUAL_PIN) if spec == "multilingual" else (spec, UNPINNED)
    if locate(name, "--model")[1] != "hub":
        raise InvalidInput(f"{spec!r} is not a model on the hub. Give a name of the form owner/model, or multilingual.")
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InvalidInput(f"{folder} exists already. Name a new or empty folder.")
        with loading(name, _REMEDY):
            files = hub_files(name, pin)
            # A model that cannot run should fail here, and not in the field.
            LoadedModel(files, digest_of(files.weights))
        with loading(counting.TOKENIZER, _REMEDY):
            tokenizer = counting.cached_tokenizer() or counting.download_tokenizer()
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            draft = Path(scratch)
            shutil.copyfile(tokenizer, draft / counting.SHIPPED_FILE)
            _copy(name, files, draft)
            # No model loads without its tokenizer, so a folder that is not whole never passes for one.
            for entry in sorted(draft.iterdir(), key=lambda entry: entry.name == files.tokenizer.name):
                entry.rename(folder / entry.name)
    except OSError as error:
        raise Unavailable(f"Cannot write to {folder} ({error.strerror}). Make room, or name another folder.") from error
    return name


def _copy(name: str, files: ModelFiles, folder: Path) -> None:
    for file in files.names:
        (folder / file).parent.mkdir(exist_ok=True)
        shutil.copyfile(files.tokenizer.parent / file, folder / file)
    if files.weights.suffix == ".safetensors":
        # The weights go too, since a store knows its model by their digest.
        graph = converted(files.weights, digest_of(files.weights))
        shutil.copyfile(graph, folder / graph.name)
    # What is known from the model's name must be written down, since the folder has another.
    if name == DEFAULT_MODEL:
        (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": files.max_tokens}))
    if unstated_prompts(name):
        prompts = {"query": files.query_prompt, "passage": files.passage_prompt}
        (folder / "config_sentence_transformers.json").write_text(json.dumps({"prompts": prompts}))
