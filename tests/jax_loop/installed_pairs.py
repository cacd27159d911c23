"""Saves by Orbax's managers in two real processes, with splashdown installed.

    installed_pairs.py TRIALS

As pairs.py, with trials of [root, api, rank, fault]. The process that survives a kill would wait for the
other for minutes, so it gets a few seconds in which to do harm, and is then killed too.
"""

import itertools
import json
import logging
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import orbax.checkpoint as ocp
import pairs
import splashdown.jax
from orbax.checkpoint import v1
from splashdown.jax._handler_write import PartSave
from splashdown.jax._transfers import Deferred, Transfers

SURVIVAL_SECONDS = 4


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_at(owner, name, when):
    """The process dies `when` ("before" or "after") the method first runs."""
    method = getattr(owner, name)

    def call(*arguments):
        if when == "before":
            die()
        result = method(*arguments)
        if not hasattr(result, "__await__"):
            die()

        async def finish():
            await result
            die()

        return finish()

    setattr(owner, name, call)


def arrange(fault, seconds, pipe):
    """`seconds` is how long a whole save takes."""
    match fault:
        case ["die", when, method]:
            owner = {"take": Transfers, "fetch": Deferred}.get(method, PartSave)
            die_at(owner, method, when)
        case ["die after", fraction]:
            threading.Timer(fraction * seconds, die).start()
        case ["uninstall"]:
            splashdown.jax.uninstall()
            # Orbax logs the failure at once, and raises it only after a barrier has timed out.
            errors = logging.Handler(logging.ERROR)
            errors.emit = lambda record: pipe.send(logging.Formatter().format(record))
            logging.getLogger("absl").addHandler(errors)


def manager(api, root):
    """Functions that save a step to its end, and restore the latest."""
    if api == "v1":
        keep = v1.training.preservation_policies.LatestN(1)
        run = v1.training.Checkpointer(root, preservation_policy=keep)
        return run.save, lambda like: run.load(None, like)
    old = ocp.CheckpointManager(root, options=ocp.CheckpointManagerOptions(max_to_keep=1))

    def save(step, state):
        old.save(step, args=ocp.args.StandardSave(state))
        old.wait_until_finished()

    return save, lambda like: old.restore(None, args=ocp.args.StandardRestore(like))


def work(root, api, victim, fault, rank, port, pipe):
    pairs.join_job(rank, port)
    # Half of the state is deferred, so that there are such moments too.
    splashdown.jax.install(max_memory="3MiB")
    first, second = pairs.state(1), pairs.state(2)
    if fault == ["uninstall"]:
        # Both kinds of writer cut this array alike, so that only its compression would differ.
        second = {"rows": second["rows"]}
    save, restore = manager(api, root)
    started = time.monotonic()
    save(1, first)
    if rank == victim:
        arrange(fault, time.monotonic() - started, pipe)
    save(2, second)
    for name, array in restore(first).items():
        for shard in array.addressable_shards:
            np.testing.assert_array_equal(shard.data, pairs.values(2)[name][shard.index])
    pipe.send("saved")
    time.sleep(pairs.DEADLINE)


def finish(pair, victim, fault):
    first = pairs.outcome(*pair[victim], pairs.DEADLINE)
    seconds = pairs.DEADLINE if first == "saved" and fault is None else SURVIVAL_SECONDS
    other = pairs.outcome(*pair[1 - victim], seconds)
    pairs.end(pair)
    return [other, first] if victim else [first, other]


def start(root, api, victim, fault):
    return pairs.start_pair(work, lambda rank: (root, api, victim, fault, rank))


if __name__ == "__main__":
    trials, results = iter(json.loads(sys.argv[1])), []
    while some := list(itertools.islice(trials, pairs.AT_ONCE)):
        started = [(start(*trial), *trial[2:]) for trial in some]
        with ThreadPoolExecutor(len(some)) as threads:
            results += threads.map(lambda it: finish(*it), started)
    print(json.dumps(results))
