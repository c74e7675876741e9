"""The `dhncheck` command that the wheel installs."""

import signal
import sys

from . import _native


def main() -> None:
    """Runs the command line in this process, and exits."""
    # Python's handler only sets a flag, which a command that installs no handler would never read.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    _native.run_command_line(["dhncheck", *sys.argv[1:]])


if __name__ == "__main__":
    main()
