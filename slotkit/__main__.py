"""The process that the command `slotkit` starts."""

import gc
import sys

from slotkit.cli import main


def run() -> None:
    # torch's million objects never die, and looking them over slows both start and exit.
    gc.set_threshold(100_000)
    status = main()
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    run()
