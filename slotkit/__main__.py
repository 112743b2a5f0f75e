"""The entry point of the `slotkit` command, which tunes garbage collection and runs the CLI."""

import atexit
import gc
import os
import sys

from slotkit.cli import main


def run() -> None:
    # Importing torch creates about a million objects that are never freed. The garbage collector
    # would scan them again and again, which slows both start-up and exit.
    gc.set_threshold(100_000)
    atexit.register(_leave_objects_uncollected)  # registered first, so that it runs last
    sys.exit(main())


def _leave_objects_uncollected() -> None:
    gc.freeze()
    # Triton, which torch imports, would now list its uncollected objects as leaks.
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


if __name__ == "__main__":
    run()
