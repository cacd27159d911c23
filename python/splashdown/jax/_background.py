"""A save on a thread of its own, whose error reaches the thread that began it."""

import atexit
import functools
import multiprocessing.util
import os
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, wait

from .. import _native

THREAD_NAME = "splashdown-save"

# The saves that are running, and those whose error the program has not been told of.
unsettled: set["Background"] = set()


class Background:
    """It holds the memory that it reads, and Python waits for it before it exits."""

    def __init__(self, job: _native.Save, write: Callable[[], None]) -> None:
        self.job = job
        self.outcome = Future[None]()
        self.caller = threading.current_thread()
        self.process = os.getpid()
        self.told: set[threading.Thread] = set()
        if multiprocessing.parent_process() and multiprocessing.get_start_method() != "spawn":
            watch_forked_process(self.process)
        threading.Thread(target=self.run, args=[write], name=THREAD_NAME, daemon=False).start()

    def run(self, write: Callable[[], None]) -> None:
        unsettled.add(self)
        try:
            write()
        except BaseException as error:  # noqa: BLE001  `report` raises it.
            self.outcome.set_exception(error)
        else:
            unsettled.discard(self)
            self.outcome.set_result(None)

    @property
    def is_settled(self) -> bool:
        """Whether it is over, and its caller knows of any error. A forked process has no saves."""
        if self.process != os.getpid():
            return True
        return self.outcome.done() and (not self.outcome.exception() or self.caller in self.told)

    def wait(self) -> None:
        wait([self.outcome])

    def report(self) -> None:
        """Raises the error of a save that is over, once in each thread."""
        error, here = self.outcome.exception(), threading.current_thread()
        if error and here not in self.told:
            self.mark_told()
            raise error

    def mark_told(self) -> None:
        here = threading.current_thread()
        self.told.add(here)
        if here in (self.caller, threading.main_thread()):
            unsettled.discard(self)

    def finish(self) -> None:
        """Waits for the save and raises its error. Ctrl-C stops it, and waits for its clean-up."""
        self.hold_caller(self.wait)
        self.report()

    def hold_caller(self, until: Callable[[], None]) -> None:
        """Runs a wait before whose end the state must not change, so that Ctrl-C stops the save."""
        try:
            until()
        except BaseException:
            self.job.stop()
            self.wait()
            self.mark_told()
            raise


def print_unreported() -> bool:
    """Waits for this process's saves, and prints the errors that nobody has heard of, if any."""
    for thread in threading.enumerate():
        if thread.name == THREAD_NAME:
            thread.join()
    saves = [save for save in list(unsettled) if save.process == os.getpid()]
    errors = [error for save in saves if (error := save.outcome.exception())]
    for error in errors:
        traceback.print_exception(error)
    return bool(errors)


@atexit.register
def fail_if_a_save_failed() -> None:
    """A scheduler must not take a job for done whose last step is missing."""
    if print_unreported():
        _native.Save.fail_at_exit()


@functools.cache
def watch_forked_process(_pid: int) -> None:
    """A process that `multiprocessing` has forked ends in `os._exit`, whatever `atexit` does."""

    def fail() -> None:
        if print_unreported():
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(1)

    multiprocessing.util.Finalize(None, fail, exitpriority=-sys.maxsize)
