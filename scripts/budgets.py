"""Compiles each kernel for sm_90, and checks its registers, stack and size. Needs nvcc, no GPU.

A change that needs more raises the budget here, beside a benchmark that shows what it costs.
"""

import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# With nvcc 13.0. The size is the cubin's, and `shared` must fit TD_STATIC_NEAR.
BUDGETS = {
    "general": {"registers": 128, "stack": 1632, "shared": 8192, "KiB": 2180},
    "serve": {"registers": 128, "stack": 720, "shared": 8192, "KiB": 1160},
    "bulk": {"registers": 128, "stack": 720, "shared": 8192, "KiB": 860},
    "plain": {"registers": 128, "stack": 480, "shared": 8192, "KiB": 660},
    "score": {"registers": 64, "stack": 32, "shared": 1024, "KiB": 320},
    "settle": {"registers": 104, "stack": 0, "shared": 4096, "KiB": 72},
}
PATTERNS = {
    "registers": r"Used (\d+) registers",
    "stack": r"(\d+) bytes stack frame",
    "shared": r"(\d+) bytes smem",
}


def measure(kernel: str) -> dict[str, int]:
    flags = re.findall(r"^-.*", Path("cuda/flags.txt").read_text(), re.M)
    nvcc = Path(os.environ["CUDA_HOME"], "bin/nvcc") if "CUDA_HOME" in os.environ else "nvcc"
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        source = f"cuda/kernels/{kernel}.cu"
        command = [nvcc, *flags, "-arch=sm_90", "-cubin", "-Xptxas=-v", source, "-o", cubin.name]
        log = subprocess.run(command, stderr=subprocess.PIPE, text=True, check=True).stderr
        size = Path(cubin.name).stat().st_size
    used = {key: max(map(int, re.findall(x, log)), default=0) for key, x in PATTERNS.items()}
    assert used["registers"], f"ptxas reports in another form:\n{log}"
    return used | {"KiB": size // 1024}


def breaches() -> list[str]:
    kernels = {path.stem for path in Path("cuda/kernels").glob("*.cu")}
    found = [f"{kernel} has no budget" for kernel in kernels - BUDGETS.keys()]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for kernel, used in zip(BUDGETS, pool.map(measure, BUDGETS), strict=True):
            print(f"{kernel}: {used}")
            limits = BUDGETS[kernel].items()
            found += [f"{kernel}: {key} is over {most}" for key, most in limits if used[key] > most]
    return found


if __name__ == "__main__":
    sys.exit("\n".join(breaches()) or None)
