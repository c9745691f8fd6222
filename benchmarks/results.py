"""What a run found, as it is saved in JSON."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from .cases import MEMORY, MICROSECONDS, Case, Target

OURS, OTHER = "tokendraw", "other build"
QUEUING = "queuing"  # the host's part of a GPU call of ours
YARDSTICKS = (OURS, OTHER, QUEUING, "baseline", "argmax", "read", "baseline read", "chain alone")


@dataclass
class Result:
    section: str
    name: str
    job: str
    form: str
    rows: str
    vocab: int
    batch: int
    targets: list[Target]
    noise: str = ""
    dtype: str = "float32"
    axis: str = ""
    point: str = ""
    resolution: float = 0.0  # microseconds of difference that its clock cannot tell
    acceptance: float | None = None
    # A contender's name is its family, or "family: route".
    microseconds: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    memory: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, section: str, case: Case) -> "Result":
        shape = case.form, case.rows, case.width, case.batch
        more = case.noise, case.dtype, case.axis, case.point
        return cls(section, case.name, case.job, *shape, [*case.targets], *more)

    def fail(self, name: str, error: Exception) -> None:
        first_line = str(error).strip().partition("\n")[0]
        self.failures[name] = f"{type(error).__name__}: {first_line}"
        self.microseconds.pop(name, None)
        self.memory.pop(name, None)

    def fastest(self) -> dict[str, tuple[str, float]]:
        """The name and time of each family's fastest route, fastest family first."""
        best: dict[str, tuple[str, float]] = {}
        for name, time in sorted(self.microseconds.items(), key=lambda item: item[1]):
            best.setdefault(name.partition(":")[0], (name, time))
        return best

    def peers(self) -> list[tuple[str, float]]:
        return [best for family, best in self.fastest().items() if family not in YARDSTICKS]

    def time(self, family: str) -> float | None:
        best = (
            next(iter(self.peers()), None) if family == "best peer" else self.fastest().get(family)
        )
        return best[1] if best else None

    def ratio(self, family: str) -> float | None:
        """tokendraw's time over that of `family`."""
        ours, theirs = self.time(OURS), 1 if family == MICROSECONDS else self.time(family)
        return ours / theirs if ours and theirs and min(ours, theirs) > 0 else None

    def meets(self, target: Target) -> bool | None:
        ratio = self.memory.get(OURS) if target.against == MEMORY else self.ratio(target.against)
        return None if ratio is None else ratio <= target.limit


@dataclass
class Run:
    command: str
    machine: dict[str, str]
    results: list[Result] = field(default_factory=list)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(self, default=vars) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Run":
        saved = json.loads(path.read_text())
        results = [
            Result(**each | {"targets": [Target(**target) for target in each["targets"]]})
            for each in saved["results"]
        ]
        return cls(saved["command"], saved["machine"], results)
