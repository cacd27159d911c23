"""How the processes of one save find one another, in the store of JAX's distributed runtime.

A save is known by its destination, and by how often that was saved to before. So one that only some
processes make does not confuse the later ones.

Processes that differ in the destination would then wait for one another in vain. So process 0 also
announces its saves by their number. A process that finds another save under its own number joins
that one, and both fail at once. From then on it knows that the numbers mean nothing.
"""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import jax

# JAX has no public name for its runtime's key-value store. Orbax reaches it in the same way.
from jax._src.distributed import global_state

# The keys of crates/checkpoint/src/sharded/save.rs that begin and end a save.
INVITATION = "invitation"
OUTCOME = "outcome"
# How many seconds to wait for a key that need not be there.
GLANCE = 0.1

attempts = defaultdict[str, Iterator[int]](itertools.count)
numbers = itertools.count()


class Rendezvous:
    """One save's keys."""

    numbers_agree = True

    def __init__(self, destination: str) -> None:
        if global_state.client is None:
            raise RuntimeError("several processes can only save after `jax.distributed.initialize`")
        self.client: Any = global_state.client
        name = hashlib.sha256(destination.encode(errors="surrogateescape")).hexdigest()[:32]
        self.folder = f"splashdown/{name}/{next(attempts[name])}"
        self.announcement = f"splashdown/saves/{next(numbers)}"
        self.joined: str | None = None

    def set(self, key: str, value: str) -> None:
        if key == INVITATION:
            self.client.key_value_set(self.announcement, self.folder)
        self.client.key_value_set(f"{self.folder}/{key}", value)
        if self.joined:
            self.client.key_value_set(f"{self.joined}/{key}", value)

    def get(self, key: str, timeout: float) -> str | None:
        value = self.read(f"{self.joined or self.folder}/{key}", timeout)
        if value is None and key == INVITATION and Rendezvous.numbers_agree:
            announced = self.read(self.announcement, GLANCE)
            if announced not in (None, self.folder):
                Rendezvous.numbers_agree = False
                if self.read(f"{announced}/{OUTCOME}", GLANCE) is None:
                    self.joined = announced
                    return self.get(key, timeout)
        return value

    def delete(self, key: str) -> None:
        if key == INVITATION:
            self.client.key_value_delete(self.announcement)
        self.client.key_value_delete(f"{self.folder}/{key}")

    def read(self, key: str, timeout: float) -> str | None:
        try:
            return str(self.client.blocking_key_value_get(key, round(1000 * timeout)))
        except jax.errors.JaxRuntimeError as error:
            if "DEADLINE_EXCEEDED" in str(error):
                return None
            raise
