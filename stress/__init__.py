"""Checks that take too long for the test suite. They borrow its helpers."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))
