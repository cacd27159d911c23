"""Saves by two real processes, to one of which something happens.

    pairs.py TRIALS

TRIALS is a JSON list of [root, rank, fault]. Each pair saves step 1, and then step 2 while the fault
befalls that rank. The output is a JSON list of what became of each pair's two processes. JAX is
imported once, and the pairs are forked before it starts any thread.
"""

import json
import multiprocessing
import os
import resource
import signal
import socket
import sys
import threading
import time

import jax
import numpy as np
import splashdown.jax
from splashdown.jax._rendezvous import Rendezvous

AT_ONCE = 6
# Far more than the saves' own timeouts, and less than the 100 s after which JAX ends a job itself.
DEADLINE = 90


def values(step):
    rng = np.random.default_rng(step)
    shapes = {"rows": (512, 2048), "copy_a": (64, 512), "copy_b": (64, 512)}
    return {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def state(step):
    mesh = jax.sharding.Mesh(jax.devices(), ("a",))
    return {
        name: jax.make_array_from_callback(
            array.shape,
            jax.NamedSharding(mesh, jax.P("a" if name == "rows" else None)),
            array.__getitem__,
        )
        for name, array in values(step).items()
    }


def at_message(number, action):
    """Runs `action` at the `number`th of the moments before and after each message."""
    moments = iter(range(1000))

    def watched(method):
        def call(*arguments):
            if next(moments) == number:
                action()
            result = method(*arguments)
            if next(moments) == number:
                action()
            return result

        return call

    Rendezvous.set, Rendezvous.get = watched(Rendezvous.set), watched(Rendezvous.get)


def arrange(fault, seconds):
    """`seconds` is how long a whole save takes."""

    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    def interrupt():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(1)

    match fault:
        case ["die at message", number]:
            at_message(number, die)
        case ["die after", fraction]:
            threading.Timer(fraction * seconds, die).start()
        case ["fill the disk"]:
            resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        case ["press Ctrl-C"]:
            at_message(1, lambda: (time.sleep(0.5), interrupt()))


def join_job(rank, port):
    address = f"127.0.0.1:{port}"
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(
        address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
    )


def work_after_a_lone_save(root, rank, is_alone, port, pipe):
    join_job(rank, port)
    jax.devices()
    outcomes = []
    saves = [(f"{root}/{name}", values(0)) for name in ["export"] * is_alone + ["1", "2", "3"]]
    for location, tree in saves:
        try:
            outcomes.append(splashdown.jax.save(location, tree, timeout=DEADLINE))
        except (OSError, ValueError) as error:
            outcomes.append(f"{type(error).__name__}: {error}")
    pipe.send(outcomes)
    time.sleep(DEADLINE)


def work(root, rank, fault, port, pipe):
    join_job(rank, port)
    first, second = state(1), state(2)
    with splashdown.jax.Manager(root) as run:
        started = time.monotonic()
        run.save(1, first)
    arrange(fault, time.monotonic() - started)
    try:
        with splashdown.jax.Manager(root, keep=1, timeout=4) as run:
            run.save(2, second)
        for name, array in run.restore(first).items():
            for shard in array.addressable_shards:
                np.testing.assert_array_equal(shard.data, values(2)[name][shard.index])
        pipe.send("saved")
    except (OSError, KeyboardInterrupt) as error:
        pipe.send(f"{type(error).__name__}: {error}")
    # Process 0 holds JAX's store, which the other may still need.
    time.sleep(DEADLINE)


def start_pair(work, arguments_of):
    """Runs `work` in two processes, with the arguments of its rank, a free port and a pipe."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    context, pair = multiprocessing.get_context("fork"), []
    for rank in (0, 1):
        receiver, sender = context.Pipe(duplex=False)
        arguments = *arguments_of(rank), port, sender
        process = context.Process(target=work, args=arguments, daemon=True)
        process.start()
        sender.close()
        pair.append((process, receiver))
    return pair


def start(root, victim, fault):
    if fault == ["save alone"]:
        return start_pair(work_after_a_lone_save, lambda rank: (root, rank, rank == victim))
    return start_pair(work, lambda rank: (root, rank, fault if rank == victim else None))


def outcome(process, receiver, seconds):
    try:
        return receiver.recv() if receiver.poll(seconds) else "hung"
    except EOFError:
        process.join()
        return "killed" if process.exitcode == -signal.SIGKILL else f"exit {process.exitcode}"


def end(pair):
    for process, _ in reversed(pair):
        process.kill()
        process.join()


def finish(pair):
    outcomes = [outcome(*one, DEADLINE) for one in pair]
    end(pair)
    return outcomes


if __name__ == "__main__":
    trials, results = json.loads(sys.argv[1]), []
    for at in range(0, len(trials), AT_ONCE):
        results += map(finish, [start(*trial) for trial in trials[at : at + AT_ONCE]])
    print(json.dumps(results))
