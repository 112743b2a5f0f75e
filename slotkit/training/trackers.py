"""Copying a run's log to TensorBoard or Weights & Biases, through accelerate's trackers."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

from slotkit.config import Config, flattened
from slotkit.errors import SlotkitError
from slotkit.runs import Run


def require_trackers(config: Config) -> None:
    for name in config.train.trackers:
        if find_spec(name) is None:
            raise SlotkitError(f"train.trackers names {name}. Install it: pip install {name}")


@contextmanager
def logging(run: Run, config: Config, start: int) -> Iterator[Callable[..., None]]:
    """Yield `log(step, **entry)`, which writes to the run's log and to each tracker."""
    with ExitStack() as stack:
        trackers = []
        for name in config.train.trackers:
            trackers.append(_started(name, run, config, start))
            stack.callback(trackers[-1].finish)

        def log(step: int, **entry: Any) -> None:
            run.log(step, **entry)
            for tracker in trackers:
                tracker.log(_numbers(entry), step=step)

        yield log


def _started(name: str, run: Run, config: Config, start: int) -> Any:
    from accelerate import tracking  # slow to import

    if name == "tensorboard":  # steps after the checkpoint are taken again, so it forgets them
        tracker = tracking.TensorBoardTracker(name, run.folder, purge_step=start + 1)
    else:
        tracker = tracking.WandBTracker(
            "slotkit",
            name=run.folder.name,
            dir=run.folder,
            config=config.to_table(),
            id=run.record().get("id"),
            resume="allow",
        )
    tracker.start()
    return tracker


def _numbers(entry: Mapping[str, Any]) -> dict[str, float]:
    values = flattened(entry.get("scores", entry))
    return {key.replace(".", "/"): x for key, x in values.items() if isinstance(x, int | float)}
