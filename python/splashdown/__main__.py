"""The `splashdown` command."""

import signal
import sys

from . import _native
from ._mesa import quiet_mesa


def main() -> int:
    # Python's own handler would only take a note, and wait for the command to finish.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    with quiet_mesa():
        return _native.main(["splashdown", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
