"""python -m stress.soak: random rows and settings on the GPU, against the CPU and the reference.

Without a GPU, the instruction sets and the exact route stand in for it. Each rival of the CPU is
called in a random floating-point mode, and has guard bytes around its results.
"""

import argparse
import collections
import dataclasses
import functools
import itertools
import multiprocessing
import os
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import tokendraw
from backends import BACKENDS, REFERENCE, Backend, machine
from compare import TOLERANCE, within
from float_modes import MODES
from gradients import assert_gradient, score_gradient

from .batches import VOCABS, make_batch, outline, pick
from .guards import guarded

CPU = Backend("cpu", "cpu")
DECADES = range(4, 10)
MOST_FILTERED = 2**20  # values in a batch whose filtered rows are compared too
MOST_DIFFERENTIATED = 2**23


def rivals():
    """What is compared with the CPU's default route: the first always, and the rest in turn."""
    if machine()["cuda"]:
        return [each for each in BACKENDS if each.device == "cuda"]
    others = set(machine()["cpu_available"]) - {machine()["cpu"]}
    return [each for each in reversed(BACKENDS) if each.name in {"cpu-exact", *others}]


def fields(result):
    if isinstance(result, (tokendraw.Draw, tokendraw.Score)):
        named = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
        return {name: values for name, values in named.items() if values is not None}
    if isinstance(result, tokendraw.Verified):
        return result._asdict()
    return {"tokens" if result.dtype.kind == "i" else "filtered": result}


def differences(got, want):
    """The field, the index and both values of each entry that differs."""
    for name, expected in want.items():
        found = got[name]
        with np.errstate(invalid="ignore"):
            # Each of two back ends may be off by the tolerance.
            same = (
                found == expected
                if expected.dtype.kind == "i"
                else within((found.astype(np.float64) + expected) / 2, expected, TOLERANCE)
            )
        for index in map(tuple, np.argwhere(~same).tolist()):
            yield name, index, found[index], expected[index]


def check_gradient(rng, scoring, backend):
    """Differentiates the whole batch, and compares two of its rows with float64."""
    rows, shape = scoring.first, scoring.settings["tokens"].shape
    upstream = {"logprob_grad": rng.normal(size=shape), "entropy_grad": rng.normal(size=len(rows))}
    batch = dataclasses.replace(scoring, settings=scoring.settings | upstream)
    options = {"gradient": np.full_like(rows, np.nan), "with_memo": rng.random() < 0.7}
    with backend.forced():
        got = backend.score_gradient(rows, **options, **batch.settings)
    for row in rng.permutation(len(rows))[:2].tolist():
        one = batch.only(row)
        assert_gradient(got[row : row + 1], score_gradient(one.first, **one.settings))


def check_batch(seed, backends, number):
    """Counts of what was compared and of what differed, and a line for each row that differs."""
    rng, kind, size, vocab = outline(seed, number)
    counts, lines = collections.Counter({"rows": size, kind: size, f"of {vocab}": size}), {}
    replay = f"python -m stress.soak --seed {seed} --batch {number}"

    def compare(backend, got, want, first_row=0):
        for name, index, found, expected in differences(fields(got), want):
            counts["differing tokens" if name == "tokens" else "other differences"] += 1
            row = first_row + index[0]
            lines.setdefault(
                (backend.name, row),
                f"{replay}  # {kind}, {size} x {vocab}, row {row}: {name}{list(index[1:])} is "
                f"{found} on {backend.name} and {expected} on the cpu",
            )

    try:
        batch = make_batch(seed, number)
        want = fields(batch.run(CPU))
        filtering = batch.as_filter() if size * vocab <= MOST_FILTERED else None
        want_filtered = filtering and fields(filtering.run(CPU))
        scoring = batch.as_score(rng, want["tokens"])
        want_scored = scoring and fields(scoring.run(CPU))
        counts["tokens"] = int(np.count_nonzero(want["tokens"] >= 0))
        counts.update({d: int(np.count_nonzero(batch.margins < 10.0**-d)) for d in DECADES})
        for backend in backends[:1] + backends[1:][number % max(len(backends) - 1, 1) :][:1]:
            rival = guarded(backend).in_mode(pick(rng, ["default", *MODES]))
            compare(rival, batch.run(rival), want)
            if filtering:
                compare(rival, filtering.run(rival), want_filtered)
            if scoring:
                compare(rival, scoring.run(rival), want_scored)
            if scoring and size * vocab <= MOST_DIFFERENTIATED:
                check_gradient(rng, scoring, rival)
            counts[backend.name] += size
        if batch.torch_seed is None:
            for row in rng.permutation(len(batch.first))[: 1 if vocab > 5000 else 4].tolist():
                own = {name: values[row : row + 1] for name, values in want.items()}
                compare(REFERENCE, batch.only(row).run(REFERENCE), own, row)
                if scoring:
                    own = {name: values[row : row + 1] for name, values in want_scored.items()}
                    compare(REFERENCE, scoring.only(row).run(REFERENCE), own, row)
                counts[REFERENCE.name] += size // len(batch.first)
    except Exception:
        counts["errors"] += 1
        lines["error"] = f"{replay}\n{traceback.format_exc()}"
    return counts, list(lines.values())


def batches_for(seed, rows):
    for number in itertools.count():
        if rows <= 0:
            return range(number)
        rows -= outline(seed, number)[2]


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m stress.soak", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--batch", type=int, help="replay this batch alone")
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args(arguments)

    start, backends = time.monotonic(), rivals()
    where = machine()["cuda"][0]["name"] if machine()["cuda"] else "No GPU, so the CPU alone"
    names = [each.name for each in backends]
    print(f"{where}: {', '.join(names)} and the reference against {machine()['cpu']}", flush=True)
    numbers = batches_for(options.seed, options.rows) if options.batch is None else [options.batch]
    check = functools.partial(check_batch, options.seed, backends)
    total = collections.Counter()
    alone = options.workers == 1 or len(numbers) == 1
    if not alone:
        os.environ.update(TOKENDRAW_THREADS="1", OPENBLAS_NUM_THREADS="1")
        # Workers keep the memory that they free, or they would spend their time on page faults.
        os.environ.update(MALLOC_MMAP_MAX_="0", MALLOC_TRIM_THRESHOLD_=str(2**31))
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn")) as pool:
        for done, (counts, lines) in enumerate((map if alone else pool.map)(check, numbers), 1):
            total += counts
            if done % 500 == 0:
                lines.append(f"{total['rows']:,} rows after {time.monotonic() - start:.0f} s")
            for line in lines:
                print(line, flush=True)

    def listed(keys):
        return ", ".join(f"{total[key]:,} {key}" for key in keys)

    seconds = time.monotonic() - start
    print(f"{listed(['rows', 'tokens'])}, in {len(numbers):,} batches and {seconds:.0f} s")
    print("rows by kind:", listed(["everyday", "edited", "verify", "close"]))
    print("rows by vocabulary:", listed(f"of {vocab}" for vocab in VOCABS))
    print("rows by rival:", listed([*names, REFERENCE.name]))
    print("rows near a cut:", ", ".join(f"{total[d]:,} within 1e-{d}" for d in DECADES))
    faults = ["differing tokens", "other differences", "errors"]
    print(listed(faults))
    return int(any(total[key] for key in faults))


if __name__ == "__main__":
    sys.exit(main())
