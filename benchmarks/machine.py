"""Names the hardware and software that a run's figures belong to."""

import os
import platform
from pathlib import Path

import numpy as np

import tokendraw


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else ():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def describe_cpu() -> dict[str, str]:
    info = tokendraw.info()
    return {
        "CPU": f"{processor()}, {os.cpu_count()} cores, {info['cpu']}",
        "tokendraw": str(info["version"]),
        "Python": platform.python_version(),
        "NumPy": np.__version__,
    }


def describe_gpu() -> dict[str, str]:
    """Empty unless both tokendraw and torch can use a GPU."""
    if not tokendraw.info()["cuda"]:
        return {}
    try:
        import torch
    except ImportError:
        return {}
    if not torch.cuda.is_available():
        return {}
    return {"GPU": torch.cuda.get_device_name(), "torch": str(torch.__version__)}
