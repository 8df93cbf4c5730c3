"""Starts a real llama.cpp server on loopback, with a small model."""

import json
import os
import shutil
import socket
import struct
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from servers import send

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
_STARTING_S = 120
_ALIGNMENT, _BLOCK = 32, 32
_FLOAT32, _Q8_0 = 0, 8
_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}


@contextmanager
def llama_server(model, log, context_tokens=4096):
    """Yield its address."""
    program = shutil.which(os.environ.get("WORLDDB_TEST_LLAMA_SERVER", "llama-server"))
    if program is None:
        raise RuntimeError("llama-server is not on the PATH. Install llama.cpp, or set WORLDDB_TEST_LLAMA_SERVER.")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    flags = ["--host", "127.0.0.1", "--port", port, "--ctx-size", context_tokens, "--parallel", 1, "--temp", 0]
    # With more, they spin while they wait for one another, which on a busy machine is slower than one.
    flags += ["--threads", max(1, (os.cpu_count() or 1) // 2)]
    command, url = [program, "--model", *map(str, [model, *flags])], f"http://127.0.0.1:{port}"
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            deadline = time.monotonic() + _STARTING_S
            while not _is_ready(url):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"llama-server did not start: {log.read_text()[-2000:]}")
                time.sleep(0.1)
            yield url
        finally:
            process.kill()


def _is_ready(url):
    with suppress(OSError):
        return send(url, "/health")[0] == 200
    return False


def model_file(folder):
    """The file that WORLDDB_TEST_GGUF names, or the small model, converted once."""
    if given := os.environ.get("WORLDDB_TEST_GGUF"):
        return Path(given)
    if not (file := folder / f"{MODEL.split('/')[1]}-q8_0.gguf").exists():
        _convert(unfinished := file.with_suffix(".part"))
        unfinished.rename(file)
    return file


def _convert(file):
    """llama.cpp's own converter needs torch."""
    config, tokenizer, settings = (
        json.loads(Path(hf_hub_download(MODEL, f"{name}.json")).read_bytes())
        for name in ("config", "tokenizer", "tokenizer_config")
    )
    fields, tensors = _fields(config, tokenizer, settings), list(_tensors(config))
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(fields))
    header += b"".join(_text(name) + struct.pack("<I", _type(value)) + _value(value) for name, value in fields.items())
    offset = 0
    for name, shape, kind, data in tensors:
        header += _text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], kind, offset)
        offset += len(data) + -len(data) % _ALIGNMENT
    with file.open("wb") as output:
        for part in (header, *(data for *_, data in tensors)):
            output.write(part + bytes(-len(part) % _ALIGNMENT))


def _fields(config, tokenizer, settings):
    vocabulary, special = tokenizer["model"]["vocab"], {token["id"] for token in tokenizer["added_tokens"]}
    return {
        "general.architecture": "llama",
        "llama.block_count": config["num_hidden_layers"],
        "llama.context_length": config["max_position_embeddings"],
        "llama.embedding_length": config["hidden_size"],
        "llama.feed_forward_length": config["intermediate_size"],
        "llama.attention.head_count": config["num_attention_heads"],
        "llama.attention.head_count_kv": config["num_key_value_heads"],
        "llama.attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "llama.rope.freq_base": float(config["rope_theta"]),
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": sorted(vocabulary, key=vocabulary.get),
        "tokenizer.ggml.token_type": [np.int32(3 if token in special else 1) for token in range(len(vocabulary))],
        "tokenizer.ggml.merges": [m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]],
        "tokenizer.ggml.bos_token_id": config["bos_token_id"],
        "tokenizer.ggml.eos_token_id": config["eos_token_id"],
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.chat_template": settings["chat_template"],
    }


def _tensors(config):
    stored = np.memmap(hf_hub_download(MODEL, "model.safetensors"), np.uint8, "r")
    body = 8 + int(stored[:8].view("<u8")[0])
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    for name, about in json.loads(stored[8:body].tobytes()).items():
        if name == "__metadata__":
            continue
        for theirs, ours in _NAMES.items():
            name = name.replace(theirs, ours)
        # bfloat16 is the upper half of a float32.
        halves, shape = stored[body:][slice(*about["data_offsets"])].view("<u2"), about["shape"]
        values = (halves.astype("<u4") << 16).view("<f4")
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring dimensions, and transformers those half a head apart.
            values = values.reshape(count, 2, -1, shape[1]).swapaxes(1, 2)
        yield (name, shape, _FLOAT32, values.tobytes()) if len(shape) == 1 else (name, shape, _Q8_0, _quantised(values))


def _quantised(values):
    blocks = values.reshape(-1, _BLOCK)
    scales = np.abs(blocks).max(axis=1, keepdims=True) / 127
    steps = np.rint(blocks / np.where(scales, scales, 1)).astype(np.int8)
    return np.hstack([scales.astype("<f2").view(np.int8), steps]).tobytes()


def _type(value):
    return {int: 4, np.int32: 5, float: 6, bool: 7, str: 8, list: 9}[type(value)]


def _value(value):
    if isinstance(value, list):
        return struct.pack("<IQ", _type(value[0]), len(value)) + b"".join(map(_value, value))
    return _text(value) if isinstance(value, str) else struct.pack("<" + "Iif?"[_type(value) - 4], value)


def _text(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()
