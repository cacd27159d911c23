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
from splashdown.jax._background import Background
from splashdown.jax._rendezvous import Rendezvous

AT_ONCE = 6
# How long a process is waited for where it may have died.
SHORT_TIMEOUT = 4
# Far more than that, and less than the 100 s after which JAX ends a job itself.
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
    awaited = set()
    send, receive = Rendezvous.set, Rendezvous.get

    def moment(store):
        if next(moments) == number:
            action(store)

    def watched_send(store, key, value):
        moment(store)
        send(store, key, value)
        moment(store)

    def watched_receive(store, key, timeout):
        # A message that is late is asked for again, and still counts once.
        if key not in awaited:
            awaited.add(key)
            moment(store)
        value = receive(store, key, timeout)
        if value is not None:
            moment(store)
        return value

    Rendezvous.set, Rendezvous.get = watched_send, watched_receive


def interrupt_when_awaited():
    """Ctrl-C comes once process 1 has written its part and this one's caller waits for the save."""
    is_awaited, is_stopped = threading.Event(), threading.Event()
    wait = Background.wait

    def watched_wait(save):
        # The caller waits a second time once it has stopped the save.
        (is_stopped if is_awaited.is_set() else is_awaited).set()
        wait(save)

    def interrupt(store):
        store.read(f"{store.folder}/reports/1", DEADLINE)
        is_awaited.wait()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        is_stopped.wait()

    Background.wait = watched_wait
    at_message(1, interrupt)


def arrange(fault, seconds):
    """`seconds` is how long a whole save takes."""

    def die(*_):
        os.kill(os.getpid(), signal.SIGKILL)

    match fault:
        case ["die at message", number]:
            at_message(number, die)
        case ["die after", fraction]:
            threading.Timer(fraction * seconds, die).start()
        case ["fill the disk"]:
            resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        case ["press Ctrl-C"]:
            interrupt_when_awaited()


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


def work(root, rank, fault, timeout, port, pipe):
    join_job(rank, port)
    first, second = state(1), state(2)
    with splashdown.jax.Manager(root) as run:
        started = time.monotonic()
        run.save(1, first)
    arrange(fault, time.monotonic() - started)
    try:
        with splashdown.jax.Manager(root, keep=1, timeout=timeout) as run:
            run.save(2, second)
        for name, array in run.restore(first).items():
            for shard in array.addressable_shards:
                np.testing.assert_array_equal(shard.data, values(2)[name][shard.index])
        pipe.send("saved")
    except (OSError, KeyboardInterrupt) as error:
        pipe.send(f"{type(error).__name__}: {error}")
    # Process 0 holds JAX's store, which the other may still need.
    time.sleep(DEADLINE)


reservations = []


def reserve_port():
    """A port that a server can listen on, and that the system gives to nobody else meanwhile."""
    reservations.append(reservation := socket.socket())
    reservation.bind(("127.0.0.1", 0))
    for option in socket.SO_REUSEADDR, socket.SO_REUSEPORT:
        reservation.setsockopt(socket.SOL_SOCKET, option, 1)
    return reservation.getsockname()[1]


def start_pair(work, arguments_of):
    """Runs `work` in two processes, with the arguments of its rank, a free port and a pipe."""
    port = reserve_port()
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
    # Where the outcome is certain, a process that is merely slow must not be given up.
    is_fatal = fault is not None and fault[0].startswith("die")
    has_reported = is_fatal and victim == 1 and fault[0] == "die at message" and fault[1] >= 3
    timeout = SHORT_TIMEOUT if is_fatal and not has_reported else DEADLINE
    return start_pair(work, lambda rank: (root, rank, fault if rank == victim else None, timeout))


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
