"""Compiles the CUDA kernels with NVRTC, which needs no GPU, and prints each one's registers and occupancy."""

import argparse
import ctypes
import re
from importlib import metadata
from typing import NamedTuple

from worlddb_kernels.cuda import launching

# For a multiprocessor of each architecture: the most threads, and the KiB of shared memory. All have 65,536 registers.
LIMITS = {
    "sm_80": (2048, 164),
    "sm_87": (1536, 164),
    "sm_89": (1536, 100),
    "sm_90": (2048, 228),
    "sm_100": (2048, 228),
    "sm_120": (1536, 100),
}
THREADS = {"pooling.cu": 128}


class Usage(NamedTuple):
    kernel: str
    registers: int
    spilled_bytes: int
    shared_bytes: int
    blocks: int
    occupancy: float


def load_nvrtc():
    """The wheel for CUDA 13, or else the one for 12."""
    for name in ("nvidia-cuda-nvrtc", "nvidia-cuda-nvrtc-cu12"):
        for found in metadata.distributions(name=name):
            # NVRTC opens its builtins by name, which works only if they are loaded already.
            files = sorted(file for file in found.files if re.fullmatch(r"libnvrtc(-builtins)?\.so[.\d]+", file.name))
            return [ctypes.CDLL(file.locate()) for file in files][-1], found.version
    raise SystemExit("This needs NVRTC: pip install nvidia-cuda-nvrtc")


def compile_for(architecture, source, *more_options):
    """Return the machine code, as NVRTC makes it for CuPy, and the compiler's log."""
    nvrtc, program, size = load_nvrtc()[0], ctypes.c_void_p(), ctypes.c_size_t()
    options = [option.encode() for option in (*launching.OPTIONS, f"--gpu-architecture={architecture}", *more_options)]
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernels.cu", 0, None, None)
    nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcGetCUBINSize(program, ctypes.byref(size))
    code = ctypes.create_string_buffer(size.value)
    if size.value:
        nvrtc.nvrtcGetCUBIN(program, code)
    return code.raw, log.value.decode()


def usages(architecture, file):
    """Raises if the compiler gives an error or a warning."""
    code, log = compile_for(architecture, launching.source_of(file), "--ptxas-options=-v")
    if not code or "warning" in log:
        raise RuntimeError(log)
    (threads_max, shared_kib), threads = LIMITS[architecture], THREADS.get(file, 256)
    for report in log.split("Compiling entry function '")[1:]:
        registers, spilled, static = (
            int(found[1]) if (found := re.search(rf"(\d+) {what}", report)) else 0
            for what in ("registers", "bytes stack frame", "bytes smem")
        )
        shared = static + launching.SHARED_BYTES.get(file, 0)
        # Registers are given out by eights, and the driver takes 1 KiB of shared memory for each block.
        by_registers, by_memory = 65_536 // (-(-registers // 8) * 8 * threads), (shared_kib << 10) // (shared + 1024)
        blocks = min(by_registers, by_memory, threads_max // threads)
        yield Usage(report.split("'")[0], registers, spilled, shared, blocks, blocks * threads / threads_max)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architectures", nargs="*", default=["sm_90"], help=", ".join(LIMITS))
    for architecture in parser.parse_args().architectures:
        print(f"{architecture}, NVRTC {load_nvrtc()[1]}")
        for usage in (usage for file in launching.FILES for usage in usages(architecture, file)):
            print(
                f"  {usage.kernel:<16}{usage.registers:>4} registers, {usage.spilled_bytes} bytes spilled, "
                f"{usage.shared_bytes:>6,} shared; {usage.blocks:>2} blocks at once, occupancy {usage.occupancy:.1%}"
            )


if __name__ == "__main__":
    main()
