"""Runs code in a fresh interpreter, for what happens at import, at a fork or on first use."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import tokendraw

PATHS = [str(Path(tokendraw.__file__).parents[1]), str(Path(__file__).parent)]


def run_python(code, *, succeeds=True, **switches):
    """The finished process, which saw no TOKENDRAW_ variable but for `switches`."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("TOKENDRAW_")}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [*PATHS, env.get("PYTHONPATH")]))
    command = [sys.executable, "-c", textwrap.dedent(code)]
    process = subprocess.run(
        command, env=env | switches, capture_output=True, text=True, timeout=120, check=False
    )
    assert process.returncode == 0 or not succeeds, process.stderr
    return process
