"""`train` and the training loop: starting or resuming a run, logging and checkpointing."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import attrs
import torch
from torch.utils.data import IterableDataset

from slotkit._utils.console import progress, say
from slotkit._utils.devices import (
    best_device,
    explaining_out_of_memory,
    forked_generators,
    reuse_memory,
)
from slotkit._utils.errors import SlotkitError, warn
from slotkit._utils.processes import SharedError, process_group
from slotkit.config.merging import Overrides, changes_of
from slotkit.config.schema import Source, read_config
from slotkit.data.dataset import scattered
from slotkit.data.loader import BatchLoader, Crop
from slotkit.data.splits import providing
from slotkit.evaluation.score_model import score_model, try_scoring
from slotkit.metrics.collapse import collapse
from slotkit.model import Model
from slotkit.parts.records import Output
from slotkit.pictures import check_picture, save_picture, slot_sheet
from slotkit.registry import installed
from slotkit.runs.card import write_card
from slotkit.runs.folder import Run
from slotkit.training import checkpoint
from slotkit.training.diagnosis import diagnose
from slotkit.training.interrupts import deferred_stop
from slotkit.training.optimizer import rate_factor
from slotkit.training.setup import Setup
from slotkit.training.trackers import logging, require_trackers

_PICTURED_IMAGES = 8


@attrs.frozen(eq=False)
class Trained:
    """The result of [`train`][slotkit.train].

    Attributes:
        model: The trained model, in evaluation mode.
        folder: The run's folder.
        unreadable: Files that were left out, with the reason for each.
    """

    model: Model
    folder: Path
    unreadable: Mapping[str, str] = attrs.Factory(dict)


def train(
    source: Source | Model,
    data: str | PathLike[str] | torch.utils.data.Dataset | Sequence[Any] | None = None,
    *,
    out: str | PathLike[str],
    overrides: Overrides = (),
) -> Trained:
    """Train a model, or resume the run that `out` holds. Under a launcher, call it in each process.

    Args:
        source: A recipe, a config file or dict, or a built model, which is trained in place.
        data: The data set's folder, or a torch `Dataset` or list of images. Generated data sets
            need none.
        out: The run's folder.
        overrides: Changes to the config, such as `["model.grouper=sa", "seed=1"]`.
    """
    if data is None or isinstance(data, str | PathLike):
        return _train(source, changes_of(overrides, data), out)
    has_indices = hasattr(data, "__len__") and hasattr(type(data), "__getitem__")
    if not has_indices or isinstance(data, IterableDataset):
        raise SlotkitError(
            f"train takes a folder, or a Dataset with a length and indices, not a "
            f"{type(data).__name__}. Of a DataLoader, pass its dataset."
        )
    with providing(data):
        return _train(
            source, changes_of(overrides, None) | {"data": installed().defaults["items"]}, out
        )


def _train(source: Source | Model, changes: dict[str, Any], out: str | PathLike[str]) -> Trained:
    model = source if isinstance(source, Model) else None
    run = Run(out)
    if model is not None and model.lineage and model.config.train.start_from:
        # The model has its own weights by now, which those that it started from must not replace.
        own = process_group(model.config.device).on_main(
            lambda: run.config().train.start_from if run.exists() else None
        )
        changes = {"train.start_from": own} | changes
    config = read_config(source.config if isinstance(source, Model) else source, changes)
    if model is not None:
        model.require_float32()
        if config.model != model.config.model:
            raise SlotkitError("Overrides cannot change a built model. Pass them to slotkit.build.")
    process_group(config.device).on_main(lambda: run.check_holds(config))
    if isinstance(source, str | PathLike) and Run(source).exists() and not run.exists():
        start = config.train.start_from
        say(
            f"Taking the config of {source}, and the weights of {start}."
            if start
            else f"Taking the config of {source}, but not its weights. To start from those, add "
            f"train.start_from={source}"
        )
    require_trackers(config)
    reuse_memory()
    with forked_generators(best_device(config.device)), explaining_out_of_memory():
        return _Trainer(config, run, model).train()


class _Trainer(Setup):
    """Trains one run. Only the first process uses its folder, so machines need no shared disk."""

    held: ExitStack
    log: Callable[..., None]
    saved_step: int

    def train(self) -> Trained:
        with ExitStack() as self.held:
            step = self.processes.on_main(self._open)
            if step == self.settings.steps:
                say(f"{self.run.folder} has already had its {step:,} steps.")
            else:
                self._announce(step)
                if self.scenes is not None:
                    self._fill(self.scenes.loader, [(index, 0) for index in self.indices.tolist()])
                self._fill(self.loader, self.sampler.distinct(step or 0))
            if step is None:
                self.processes.on_main(self._begin)
            self._resume(step or 0)
            if (step or 0) < self.settings.steps:
                self._run_steps(step or 0)
        self.model.zero_grad()
        self.model.lineage.add(self.processes.on_main(self.run.weights_hash))
        return Trained(self.model.eval(), self.run.folder, self.dataset.unreadable)

    def _fill(self, loader: BatchLoader, crops: list[Crop]) -> None:
        for share in self.processes.shares_of_disk_work(crops):
            self.processes.each(partial(loader.fill, *share))

    def _open(self) -> int | None:
        self.held.enter_context(self.run.locked())
        self.run.check_holds(self.config)  # another process may have claimed it meanwhile
        return checkpoint.saved_step(self.run)

    def _announce(self, step: int | None) -> None:
        verb = f"Resuming at step {step:,}" if step else "Training"
        where = f"{self.device} in {self.precision}"
        processes = f", in {self.processes.size} processes" * (self.processes.size > 1)
        plan = f"{verb} on {len(self.indices):,} images, on {where}{processes}"
        say(
            plan
            if self.settings.steps
            else "There are no steps to take: saving the model as it is."
        )

    def _begin(self) -> None:
        self.model.encoder.fit(self.loader.for_fitting(self.sampler.fitting_batches()))
        with self.model.evaluating():  # a config that cannot run must not claim the folder
            _, terms = self.objective(self.loader(self.sampler.batch(0, slice(2))))
        if not terms and self.settings.steps:
            raise SlotkitError("This model has no loss to train on. Set model.decoder.")
        if self.scored is not None:  # so that a scoring error shows before training starts
            try_scoring(self.scoring, self.scored)
        self.run.claim(self.config, **self.facts)
        checkpoint.save(self.run, self.objective, self.optimizer, 0)

    def _resume(self, step: int) -> None:
        checkpoint.restore(self.run, self.objective, self.optimizer)
        self.saved_step, self.log = step, lambda *_, **__: None
        self.processes.on_main(lambda: self._tidy(step))

    def _tidy(self, step: int) -> None:
        checkpoint.catch_up(self.run, self.objective, step)
        self.run.note(sources=self.facts["sources"])
        write_card(self.run)
        if step < self.settings.steps:
            self.log = self.held.enter_context(logging(self.run, self.config, step))

    def _run_steps(self, start: int) -> None:
        settings, began = self.settings, time.monotonic()
        with progress("Training", settings.steps, start) as advance, deferred_stop() as stop:
            pieces, steps = self.stepper.pieces, range(start, settings.steps)
            feed = self.loader.ahead(self.sampler.batch(n, rows) for n in steps for rows in pieces)
            self.held.callback(feed.close)
            batches = list(islice(feed, len(pieces)))
            for step in range(start, settings.steps):
                done = step + 1
                terms, norm = self.stepper.backward(step, batches)
                # Load the next batch now, while the accelerator is still working on this one.
                batches = list(islice(feed, len(pieces)))
                self._require_finite(terms["loss"] + norm, done)
                losses = {name: value.item() for name, value in terms.items()}
                self.stepper.update()
                if self._is_due(done, settings.log_every):
                    rate = settings.lr * rate_factor(settings, step)
                    self.log(done, **losses, lr=rate, seconds=round(time.monotonic() - began, 2))
                stops = self.processes.any(stop.is_set())
                if self._is_due(done, settings.checkpoint_every) or stops:
                    self.processes.on_main(partial(self._checkpoint, done))
                    self.saved_step = done
                if self.scored is not None and self._is_due(done, settings.score_every):
                    self.log(done, **score_model(self.scoring, self.scored).to_dict())
                advance(1, f"loss {losses['loss']:.4g}")
                if stops:
                    say(f"Saved step {done:,}. The same command resumes from there.")
                    raise KeyboardInterrupt

    def _is_due(self, done: int, every: int) -> bool:
        return done % every == 0 or done == self.settings.steps

    def _checkpoint(self, done: int) -> None:
        """Save a checkpoint, unless the last update made the model's output NaN or infinite.

        It is saved even if the trial batch fails for another reason.
        """
        health = torch.zeros(())
        try:
            # The images are chosen at random, since consecutive ones in a synthetic data set can
            # look almost the same.
            shown = self.indices[scattered(len(self.indices), _PICTURED_IMAGES)]
            batch = self.loader([(index, 0) for index in shown.tolist()])
            with self.model.evaluating():
                output = self.model(batch.inputs, precomputed=batch.for_model)
            health = output.loss + output.slots.sum()
        finally:
            self._require_finite(health, done)
            checkpoint.save(self.run, self.objective, self.optimizer, done)
        write_card(self.run)
        self._review(output, done)

    def _review(self, output: Output, done: int) -> None:
        try:
            with self.model.evaluating():
                sheet = slot_sheet(self.model, output)
            save_picture(sheet, check_picture(self.run.picture_file(done)))
        except Exception as error:  # a user's own decoder may fail in any way
            say(f"Step {done:,} is saved, but its picture is not: {error}")
        masks = next(iter(output.masks.values()), None)
        is_settled = done > self.settings.warmup or done == self.settings.steps
        if is_settled and masks is not None and (symptom := collapse(masks)):
            self.log(done, collapsed=symptom)
            warn(f"At step {done:,} the slots have collapsed: {symptom}.")
        with self.model.evaluating():
            findings = list(diagnose(self, done))
        for name, rise, warning in findings:
            self.log(done, **{name: rise})
            if warning:
                warn(f"At step {done:,} {warning}.")

    def _require_finite(self, value: torch.Tensor, done: int) -> None:
        if not value.isfinite():
            self.log(done, stopped="the loss or its gradient is NaN or infinite")
            raise SharedError(
                f"The loss or its gradient turned NaN or infinite at step {done:,}. "
                f"{self.run.folder} keeps its checkpoint of step {self.saved_step:,}. "
                "Start a new run with a lower train.lr."
            )
