"""`worlddb doctor`: what is installed, which device would be used, and what is wrong."""

import platform
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.text import Text
from typer import Argument, Option

import worlddb
from worlddb.core.device import Device
from worlddb.models.counting import TOKENIZER, download_tokenizer, tokenizer_file
from worlddb.models.files import DEFAULT_MODEL, is_default_cached
from worlddb.models.runtime import loading
from worlddb.surfaces.cli import options
from worlddb.surfaces.cli.output import console, label, print_json
from worlddb_kernels.ann import faiss_problem
from worlddb_ledger import usable_cores

_FAISS = ("faiss-cpu", "faiss-gpu", "faiss-gpu-cuvs")
# Any one of its packages shows that an extra is there.
_EXTRAS = {
    "ann": _FAISS,
    "arrow": ("pyarrow",),
    "convert": ("onnx",),
    "cuda": ("cupy", "cupy-cuda12x", "cupy-cuda13x"),
    "langgraph": ("langgraph",),
    "mcap": ("mcap-ros2-support",),
    "mcp": ("mcp",),
    "s3": ("obstore",),
    "server": ("uvloop",),
    "ray": ("ray",),
    "torch": ("sentence-transformers",),
}


def doctor(
    store: Annotated[Path | None, Argument(metavar="[STORE]", help="A store to report on too.")] = None,
    download: Annotated[bool, Option("--download-tokenizer", help="Fetch the one that counts packs.")] = False,
    world: options.WholeStore = "",
    as_json: options.AsJson = False,
) -> None:
    """Report the devices, extras and models, and the path in use. A problem exits 1."""
    if download:
        with loading(TOKENIZER, "Check the network. Until then, tokens are estimated."):
            download_tokenizer()
    extras = {extra: _versions(packages) for extra, packages in _EXTRAS.items()}
    device, problems = Device("auto"), []
    for found in (extras["ann"], extras["cuda"]):
        if len(found) > 1:
            names = " ".join(found)
            problems.append(f"{' and '.join(found)} overwrite each other. Run pip uninstall {names}, and install one.")
    if len(extras["cuda"]) > 1:
        # Mixed files can crash the process that imports them.
        device.problem = "more than one CuPy is installed"
    if (gpu := device.gpu()) is None and len(extras["cuda"]) == 1:
        problems.append(f"CuPy is installed, but the GPU cannot be used: {device.problem}. Check the driver.")
    if len(extras["ann"]) > 1:
        faiss = "unknown"
    elif (cause := faiss_problem()) is None:
        faiss = "gpu" if device.for_faiss() else "cpu"
    else:
        faiss = "none"
        problems += [f"{name} is installed, but cannot be loaded: {cause}. Reinstall it." for name in extras["ann"]]
    # First, since the folder of its model may hold the tokenizer.
    about = None if store is None else _about(store)
    report: dict[str, Any] = {
        "version": metadata.version("worlddb"),
        "python": platform.python_version(),
        "cpu": f"{platform.machine()}, {usable_cores()} usable cores",
        "gpu": gpu and {"name": gpu.gpu.name, "budget_bytes": gpu.budget_bytes},
        "why_no_gpu": device.problem,
        "path": "cuda" if gpu else "cpu",
        "faiss": faiss,
        "extras": extras,
        "default_model": {"name": DEFAULT_MODEL, "downloaded": is_default_cached()},
        "tokenizer": {"name": TOKENIZER, "downloaded": tokenizer_file() is not None},
        "store": about,
        "problems": problems,
    }
    if as_json:
        print_json(report)
    else:
        _show(report)
    if problems:
        raise typer.Exit(1)


def _versions(packages: tuple[str, ...]) -> dict[str, str]:
    return {name: found.version for name in packages for found in metadata.distributions(name=name)}


def _about(store: Path) -> dict[str, Any]:
    with worlddb.open(store, read_only=True, device="cpu") as database:
        stats = database.stats()
    return {"embedder": stats.embedder, "vectors": stats.vectors, "dimensions": stats.dimensions}


def _show(report: dict[str, Any]) -> None:
    gpu, model, store = report["gpu"], report["default_model"], report["store"]
    rows = {
        "WorldDB": f"{report['version']} on Python {report['python']}",
        "CPU": report["cpu"],
        "GPU": f"{gpu['name']}, budget {gpu['budget_bytes'] >> 20:,} MiB" if gpu else f"none: {report['why_no_gpu']}",
        "Searches": "on the GPU where it is faster, the rest on the CPU" if gpu else "on the CPU",
        "FAISS": report["faiss"],
        "Default model": f"{model['name']}, {'downloaded' if model['downloaded'] else 'not downloaded yet'}",
        "Tokens": f"counted by {TOKENIZER}"
        if report["tokenizer"]["downloaded"]
        else "estimated: see --download-tokenizer",
    }
    for extra, found in report["extras"].items():
        rows[f"Extra {extra}"] = ", ".join(map(" ".join, found.items())) or "not installed"
    if store:
        rows["Store"] = f"{store['vectors']:,} vectors, embedder {store['embedder'] or 'none'}"
    for name, value in rows.items():
        console().print(Text.assemble((f"{name:<17}", "bold"), label(value)))
    for problem in report["problems"]:
        console().print(Text.assemble(("Problem: ", "bold red"), label(problem)), soft_wrap=True)
