"""Prints the tables for this machine. The exit status is 1 if tokendraw failed a case.

Meanwhile, each case's times go to standard error as they come, with every route of every peer.
"""

import argparse
import os
import re
import shlex
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from . import peers, report
from .cases import Case
from .results import Result, Run
from .sections import SECTIONS, Section


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "sections", nargs="*", help=f"of {', '.join(SECTIONS)} (default: all that can run here)"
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
    parser.add_argument("--no-peers", action="store_true", help="time tokendraw and argmax alone")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save results as they come")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section {', '.join(unknown)}; choose from {', '.join(SECTIONS)}")
    return options


def measure_loop(device: str, case: Case, result: Result) -> None:
    from . import loop  # needs torch and transformers

    loop.measure(device, case, result)


def main() -> int:
    options = parse()
    os.environ["TOKENDRAW_THREADS"] = "1"  # read at import, so the next lines cannot come sooner
    from . import machine, threads
    from .measure import Bench

    gpu = machine.describe_gpu()
    names = options.sections or [name for name, x in SECTIONS.items() if gpu or x.device == "cpu"]
    chosen = [
        (name, [x for x in SECTIONS[name].cases if options.match.search(x.name)]) for name in names
    ]
    plan = {name: cases for name, cases in chosen if cases}
    if options.list:
        print("\n".join(f"{name}: {case.name}" for name, cases in plan.items() for case in cases))
        return 0
    devices = {SECTIONS[name].device for name in plan}
    if "cuda" in devices and not gpu:
        sys.exit("the GPU sections need a GPU, torch, and a build of tokendraw with CUDA")

    run = Run(
        shlex.join(["python", "-m", "benchmarks", *sys.argv[1:]]), machine.describe_cpu() | gpu
    )

    def method(section: Section) -> Callable[[Case, Result], None]:
        if section.method == "loop":
            return partial(measure_loop, section.device)
        if section.method == "threads":
            return threads.measure
        found = peers.find(() if options.no_peers else section.peers, run.machine)
        return Bench(section.device, section.method == "graphs", found).measure

    for name, cases in plan.items():
        measure = method(SECTIONS[name])
        for case in cases:
            result = Result.of(name, case)
            try:
                measure(case, result)
            except Exception as error:
                result.fail("case", error)
            run.results.append(result)
            print(f"{name}: {case.name}: {report.in_full(result)}", file=sys.stderr)
            if options.json:
                run.save(options.json)
    print(report.markdown([run]))
    return any({"tokendraw", "baseline"} & result.failures.keys() for result in run.results)


if __name__ == "__main__":
    sys.exit(main())
