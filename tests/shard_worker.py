"""A group of real processes, each of which runs the functions that it is sent as one rank."""

import contextlib
import copy
import datetime
import multiprocessing.connection
import os
import traceback
import warnings
from unittest import mock

import numpy as np

import tokendraw
from compare import FIELDS, assert_same_draw
from random_problems import ListsMaker, Maker, ResearchMaker
from tokendraw import _convert

TIMEOUT = 120
VOCAB = 151_936


class Group:
    def __init__(self, size, backend, device, store):
        context = multiprocessing.get_context("spawn")
        self.size, self.pipes, self.processes, self.broken = size, [], [], False
        for rank in range(size):
            ours, theirs = context.Pipe()
            arguments = theirs, rank, size, backend, device, str(store)
            self.processes.append(context.Process(target=serve, args=arguments, daemon=True))
            self.processes[-1].start()
            theirs.close()
            self.pipes.append(ours)

    def run(self, function, *arguments):
        """What `function(rank, *arguments)` returns on each rank."""
        assert not self.broken, "an earlier test left the ranks out of step"
        self.broken = True
        for pipe in self.pipes:
            pipe.send((function, arguments))
        waiting, answers = list(self.pipes), {}
        while waiting:
            ready = multiprocessing.connection.wait(waiting, TIMEOUT)
            assert ready, f"{len(waiting)} ranks are still waiting"
            for pipe in ready:
                failure, answers[pipe] = pipe.recv()
                assert not failure, f"rank {self.pipes.index(pipe)}: {failure}"
                waiting.remove(pipe)
        self.broken = False
        return [answers[pipe] for pipe in self.pipes]

    def close(self):
        for process in self.processes:
            process.kill()
            process.join()


def serve(pipe, rank, size, backend, device, store):
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    import torch

    torch.set_num_threads(1)
    warnings.simplefilter("ignore", tokendraw.BadRowWarning)
    timeout = datetime.timedelta(seconds=TIMEOUT)
    torch.distributed.init_process_group(
        backend, f"file://{store}", timeout, world_size=size, rank=rank
    )
    me = Rank(torch, rank, size, device)
    while True:
        function, arguments = pipe.recv()
        try:
            pipe.send((None, function(me, *arguments)))
        except BaseException:
            pipe.send((traceback.format_exc(), None))


class Rank:
    def __init__(self, torch, rank, size, device):
        from tokendraw.distributed import sample_logits

        self.torch, self.rank, self.size, self.device = torch, rank, size, device
        self.sample_logits = sample_logits

    def put(self, array):
        if array.dtype.name == "bfloat16":
            return self.put(array.astype(np.float32)).bfloat16()
        return self.torch.from_numpy(array.copy()).to(self.device)

    def span(self, vocab):
        """Unequal shards, which start at no multiple of 64."""
        inner = {1: [], 2: [0.37], 3: [0.21, 0.66]}[self.size]
        edges = [0, *(int(vocab * share) | 1 for share in inner), vocab]
        return edges[self.rank], edges[self.rank + 1]

    def draw(self, rows, span=None, **settings):
        """The sharded call for whole NumPy `rows`, with its result in NumPy."""
        first, end = span or self.span(rows.shape[-1])
        return fetch(self.sample_logits(self.put(rows)[..., first:end], first, **settings))

    @contextlib.contextmanager
    def counting(self):
        """Lists the bytes that this rank passes to each collective."""
        sizes, dist = [], self.torch.distributed

        def counted(name, place):
            def call(*arguments, **keywords):
                sizes.append(arguments[place].nbytes)
                return getattr(dist, name)(*arguments, **keywords)

            return call

        # Any other collective is missing from this stand-in, and so cannot go uncounted.
        names = ["get_rank", "get_world_size", "ReduceOp"]
        counter = mock.Mock(names, **{name: getattr(dist, name) for name in names})
        counter.all_gather, counter.all_reduce = counted("all_gather", 1), counted("all_reduce", 0)
        with mock.patch("tokendraw.distributed._ranks.dist", counter):
            yield sizes


def fetch(result):
    if isinstance(result, tokendraw.Draw):
        return tokendraw.Draw(**{name: fetch(getattr(result, name)) for name in FIELDS})
    return result.cpu().numpy()


class WholeRows:
    """Makes calls on rows of logits whose columns are the tokens."""

    share_of_logits = 1
    most_values = 20_000

    def add_columns(self):
        self.ids = np.broadcast_to(np.arange(self.length), self.shape)


class PlainCall(WholeRows, Maker):
    pass


class ResearchCall(WholeRows, ResearchMaker):
    pass


class ListsCall(WholeRows, ListsMaker):
    pass


def random_calls(me, kind, length, seeds):
    """The calls whose result differs from the plain one. Ranks take random shards, in any order."""
    wrong = []
    for seed in seeds:
        call = kind(length, seed)
        edges = [0, *sorted(call.rng.integers(length + 1, size=me.size - 1).tolist()), length]
        place = call.rng.permutation(me.size)[me.rank]
        first, end = edges[place : place + 2]
        settings = call.settings | {"seed": copy.copy(call.settings["seed"])}  # torch's moves on
        for name, value in call.settings.items():
            if not isinstance(value, np.ndarray):
                continue
            if name in ("mask", "bias") and value.shape[-1] == length:
                value = settings[name] = value[..., first:end]
            if call.chance(0.5) and value.dtype.kind != "u":
                settings[name] = me.put(_convert.numbers(name, value))
        got = me.draw(call.rows, (first, end), check=False, **settings)
        try:
            assert_same_draw(got, tokendraw.sample_logits(call.rows, check=False, **call.settings))
        except AssertionError as error:
            wrong.append(f"{kind.__name__}({length}, {seed}), split at {edges}: {error}")
    return wrong
