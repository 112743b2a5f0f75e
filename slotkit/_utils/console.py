"""Notes and progress bars, on standard error so that standard output holds only results."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

_SECONDS_BETWEEN_LINES = 30

# Rich's markup is off, so that brackets in a file's name are printed as they are.
stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def printable(text: str) -> str:
    """`text` on one line, with control codes and bytes that are not UTF-8 written as escapes."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda code: ascii(code[0])[1:-1], text)


def say(message: str) -> None:
    """Tell the user something that is neither a result nor a warning."""
    stderr.print(printable(message))


@contextmanager
def progress(label: str, total: int | None, done: int = 0) -> Iterator[Callable[..., None]]:
    """Show a bar with the time left, and yield `advance(count, note)` to move it."""
    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
        bars.TextColumn("{task.fields[note]}", markup=False),
        console=stderr,
        redirect_stdout=False,
        refresh_per_second=2,
    ) as bar:
        task = bar.add_task(printable(label), total=total, completed=done, note="")
        last_line = time.monotonic()

        def advance(count: int = 1, note: str = "") -> None:
            nonlocal last_line
            bar.update(task, advance=count, note=note)
            # A job's log file shows no live bar, so it gets a line now and then.
            if not stderr.is_terminal and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                stderr.print(bar.get_renderable())
                last_line = time.monotonic()

        yield advance


def in_batches[T](items: Sequence[T], size: int, label: str) -> Iterator[Sequence[T]]:
    """Yield `items` in batches of `size`, and show a progress bar with this label."""
    with progress(label, len(items)) as advance:
        for start in range(0, len(items), size):
            yield (batch := items[start : start + size])
            advance(len(batch))
