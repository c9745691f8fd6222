"""Prints the tables for this machine. The exit status is 1 if tokendraw failed a case.

Meanwhile, each case's times go to standard error as they come, with every route of every peer.
"""

import argparse
import os
import re
import shlex
import sys
from collections.abc import Callable
from fnmatch import filter as matching
from functools import cache, partial
from pathlib import Path
from time import perf_counter

from . import card, report
from .builds import Build
from .cases import Case
from .checks import Checks
from .results import OTHER, OURS, Result, Run
from .sections import GROUPS, SECTIONS, Section


def named_by(pattern: str) -> list[str]:
    return GROUPS.get(pattern) or matching(SECTIONS, pattern)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "sections",
        nargs="*",
        help=f"of {', '.join([*SECTIONS, *GROUPS])}, or patterns such as 'gpu*' "
        "(default: all that run here)",
    )
    parser.add_argument(
        "-k",
        "--match",
        default="",
        type=re.compile,
        metavar="REGEX",
        help="only cases whose name matches, such as '^p=0.9, logits, broad, .* batch 8$'",
    )
    parser.add_argument("--list", action="store_true", help="print the cases' names and stop")
    parser.add_argument(
        "--grid-seed", type=int, default=0, metavar="SEED", help="draw other cases for gpu-grid"
    )
    parser.add_argument("--no-peers", action="store_true", help="time tokendraw and argmax alone")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save results after each section")
    parser.add_argument(
        "--against",
        type=Path,
        metavar="FOLDER",
        help="time another build too: the folder that holds its __init__.py and its extension",
    )
    options = parser.parse_args()
    if options.against and not any(options.against.glob("_native*.so")):
        parser.error(f"{options.against} holds no built tokendraw; name its python/tokendraw")
    if unknown := [name for name in options.sections if not named_by(name)]:
        parser.error(f"no section {', '.join(unknown)}; choose from {', '.join(SECTIONS)}")
    return options


def method(
    section: Section, builds: dict[str, Build], checks: Checks, run: Run, with_peers: bool
) -> Callable[[Case, Result], None]:
    from . import clocks, peers, threads
    from .arrays import arrays_on
    from .measure import Bench

    if section.method == "loop":
        from . import loop  # needs torch and transformers

        return partial(loop.measure, section.device, builds, with_peers)
    wanted = section.peers if with_peers else ()
    if section.method == "score":
        from .scoring import ScoreBench  # needs torch

        scorers = peers.find(wanted, run.machine, peers.SCORERS)
        return ScoreBench(section.device, builds, checks, scorers).measure
    if section.method == "threads":
        return partial(threads.measure, builds)
    arrays = arrays_on(section.device)
    clock: clocks.Clock
    if section.device == "cpu":
        clock = clocks.WallClock()
    elif section.method == "calls":
        clock = clocks.WallClock(arrays.xp.cuda.synchronize)
    else:
        clock = clocks.AddedClock() if section.method == "added" else clocks.GraphClock()
    found = peers.find(wanted, run.machine)
    return Bench(arrays, clock, builds, checks, found).measure


def measure_all(options: argparse.Namespace, plan: dict[str, list[Case]], checks: Checks) -> Run:
    from . import machine

    gpu = machine.describe_gpu()
    asked = {name for pattern in options.sections for name in matching(plan, pattern)}
    if not gpu and any(SECTIONS[name].device == "cuda" for name in asked):
        sys.exit("the GPU sections need a GPU, torch, and a build of tokendraw with CUDA")
    command = shlex.join(["python", "-m", "benchmarks", *sys.argv[1:]])
    run = Run(command, machine.describe_cpu() | gpu)
    builds = {OURS: Build()} | ({OTHER: Build(options.against)} if options.against else {})
    for name, cases in plan.items():
        if SECTIONS[name].device == "cuda" and not gpu:
            continue
        start = perf_counter()
        measure = cache(partial(method, SECTIONS[name], builds, checks, run, not options.no_peers))
        for case in cases:
            result = Result.of(name, case)
            try:
                measure()(case, result)
            except ImportError as error:
                result.fail("an optional package", error)
            except Exception as error:
                result.fail(OURS, error)
            run.results.append(result)
            print(f"{name}: {case.name}: {report.in_full(result)}", file=sys.stderr)
        checks.settle()
        print(f"{name}: timed and checked in {perf_counter() - start:.1f} s", file=sys.stderr)
        if options.json:
            run.save(options.json)
    return run


def cases_of(name: str, options: argparse.Namespace) -> list[Case]:
    cases = card.grid(options.grid_seed) if name == "gpu-grid" else SECTIONS[name].cases
    return [case for case in cases if options.match.search(case.name)]


def main() -> int:
    options = parse()
    os.environ["TOKENDRAW_THREADS"] = "1"  # read at import, which is why imports here come late
    names = [name for pattern in options.sections or ["*"] for name in named_by(pattern)]
    plan = {name: cases for name in names if (cases := cases_of(name, options))}
    if not plan:
        sys.exit(f"no case matches {options.match.pattern!r}; --list prints their names")
    if options.list:
        print("\n".join(f"{name}: {case.name}" for name, cases in plan.items() for case in cases))
        return 0
    with Checks() as checks:
        run = measure_all(options, plan, checks)
    print(report.markdown([run]))
    return any({OURS, "baseline"} & result.failures.keys() for result in run.results)


if __name__ == "__main__":
    sys.exit(main())
