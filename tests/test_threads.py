"""The thread pool changes no result, serves many callers, and survives a fork."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tokendraw
from backends import forced
from compare import bits
from processes import run_python
from rows import make_rows

LOGITS = make_rows((37, 30_011), "broad")
SETTINGS = {
    "top_k": np.resize([0, 50, 4000], 37),
    "top_p": 0.9,
    "history": np.arange(0, 9000, 7),
    "repetition_penalty": 1.2,
}


def results(backend=tokendraw, seed=0):
    drawn = backend.sample_logits(LOGITS, seed=seed, step=0, logprobs=5, **SETTINGS)
    return bits(drawn), bits(backend.filter_logits(LOGITS, **SETTINGS))


@pytest.mark.parametrize("threads", [2, 3, 8, 64])
def test_thread_count_changes_no_bit(threads):
    with forced(threads=1):
        alone = results()
    with forced(threads=threads):
        assert results() == alone


def test_error_names_the_first_bad_row_whichever_thread_met_it():
    logits = LOGITS.copy()
    logits[[23, 29, 36], 0] = np.nan
    with forced(threads=8), pytest.raises(ValueError, match="23"):
        tokendraw.sample_logits(logits)


def assert_callers_do_not_disturb_each_other(backend):
    alone = [results(backend, seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as callers:
        together = list(callers.map(lambda seed: results(backend, seed % 4), range(8)))
    assert together == alone * 2


def test_many_callers_share_the_pool():
    with forced(threads=3):
        assert_callers_do_not_disturb_each_other(tokendraw)


def test_many_callers_share_the_gpu(cuda):
    assert_callers_do_not_disturb_each_other(cuda)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_forked_children_have_a_pool_and_entropy_of_their_own():
    """Another thread is inside a call at each fork, so that a lock may be held."""
    script = """
        import os, signal, threading
        import numpy as np, tokendraw

        rows = np.ones((64, 30_000), np.float32)
        seeded = tokendraw.sample(rows, seed=1, step=0).tolist()
        tokendraw.sample(rows)

        def keep_busy():
            while not done.is_set():
                tokendraw.sample(rows)

        done = threading.Event()
        threading.Thread(target=keep_busy).start()
        try:
            for _ in range(4):
                if (child := os.fork()) == 0:
                    signal.alarm(30)
                    print(tokendraw.sample(rows).tolist(), flush=True)
                    os._exit(tokendraw.sample(rows, seed=1, step=0).tolist() != seeded)
                assert os.waitpid(child, 0)[1] == 0
        finally:
            done.set()
        print(tokendraw.sample(rows).tolist())
    """
    unseeded = run_python(script, TOKENDRAW_THREADS="4").stdout.splitlines()
    assert len(set(unseeded)) == 5
