"""What the binary does in its `main`, and a Rust library cannot soundly do."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quiet_mesa() -> Iterator[None]:
    """With no desktop, Mesa's layer that looks for the desktop's GPU would print an error."""
    if sys.platform != "linux" or {"XDG_RUNTIME_DIR", "NODEVICE_SELECT"} & os.environ.keys():
        yield
        return
    os.environ["NODEVICE_SELECT"] = "1"
    try:
        yield
    finally:
        os.environ.pop("NODEVICE_SELECT", None)
