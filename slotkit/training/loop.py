"""The training loop."""

import signal
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import attrs
import torch
from accelerate import Accelerator

from slotkit.cache import Feeder
from slotkit.config import Config, Source, read_config
from slotkit.console import progress, say
from slotkit.data import scattered
from slotkit.errors import SlotkitError, warn
from slotkit.evaluation import score, try_scoring
from slotkit.hardware import choose_precision, reuse_memory, spare_memory
from slotkit.inference import changes_of
from slotkit.model import Model
from slotkit.order import Order
from slotkit.pictures import save_picture, slot_sheet
from slotkit.recipes import Overrides
from slotkit.runs import Run
from slotkit.splits import open_dataset
from slotkit.training import checkpoint
from slotkit.training.collapse import collapse
from slotkit.training.objective import Objective
from slotkit.training.optimizer import rate_factor
from slotkit.training.stepper import Stepper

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
    data: str | PathLike[str] | None = None,
    *,
    out: str | PathLike[str],
    overrides: Overrides = (),
) -> Trained:
    """Train a model, or resume the run that `out` holds.

    Args:
        source: A recipe, a config file or dict, or a built model, which is trained in place.
        data: The data set's folder. Generated data sets need none.
        out: The run's folder.
        overrides: Changes to the config, such as `["model.grouper=sa", "seed=1"]`.
    """
    changes = changes_of(overrides, data)
    model = source if isinstance(source, Model) else None
    config = read_config(source.config if isinstance(source, Model) else source, changes)
    if model is not None:
        model.require_float32()
        if config.model != model.config.model:
            raise SlotkitError("Overrides cannot change a built model. Pass them to slotkit.build.")
    run = Run(out)
    run.check_holds(config)
    reuse_memory()
    with torch.random.fork_rng(range(torch.accelerator.device_count())):
        return _Trainer(config, run, model).train()


class _Trainer:
    def __init__(self, config: Config, run: Run, model: Model | None) -> None:
        self.config, self.settings, self.run = config, config.train, run
        self.accelerator = Accelerator(mixed_precision="no")
        if self.accelerator.num_processes > 1:
            raise SlotkitError("slotkit trains in one process. Start it without a launcher.")
        self.device = self.accelerator.device

        self.dataset = open_dataset(config, None)
        self.order = Order(self.dataset, self.settings, config.seed)
        self.indices = self.order.indices
        self.facts = self._facts()
        self.precision = self.facts["precision"]
        self.scoring = read_config(config, {"eval.split": self.settings.score_split})
        self.scored = None
        if self.settings.score_every:
            self.scored = open_dataset(config, self.settings.score_split)

        torch.manual_seed(config.seed)
        self.model = model or Model(config)
        self.model.config = config
        self.objective = self.accelerator.prepare_model(Objective(self.model)).train()
        self._warn_of_mismatches()
        self.stepper = Stepper(self.objective, self.precision)
        self.optimizer = self.stepper.optimizer
        self.feeder = Feeder(
            self.dataset,
            self.objective.stages(),
            self.precision,
            self.device,
            keep=self.settings.views > 0,
            room=spare_memory(self.device),
        )

    def _warn_of_mismatches(self) -> None:
        objects, slots = self.dataset.max_objects, self.config.model.num_slots
        background = self.model.background_slots(self.dataset)
        if objects and self.model.grouper.has_masks and slots < objects + background:
            warn(
                f"Images hold up to {objects} objects{' and a background' * background}, but there "
                f"are only {slots} slots. Set model.num_slots={objects + background}."
            )
        layout = self.model.encoder.layout
        if layout.target_kind == "pixels" and layout.target_dim < self.dataset.channels:
            warn("The images are in colour, but the encoder is grey. Set model.encoder.grey=false.")

    def _facts(self) -> dict:
        """The precision and the images, which a resumed run must keep."""
        facts = {
            "precision": choose_precision(self.settings.precision, self.device),
            "images": len(self.indices),
            "image_list_hash": self.dataset.list_hash(self.indices),
        }
        stored = facts | (self.run.record() if self.run.exists() else {})
        if stored["image_list_hash"] != facts["image_list_hash"]:
            raise SlotkitError(
                f"{self.run.folder} was trained on other images. Give it the same data, or "
                "choose another folder."
            )
        return {key: stored[key] for key in facts}

    def train(self) -> Trained:
        with self.run.locked():
            step = checkpoint.restore(self.run, self.objective, self.optimizer)
            if step == self.settings.steps:
                say(f"{self.run.folder} has already had its {step:,} steps.")
            else:
                verb = f"Resuming at step {step:,}" if step else "Training"
                say(f"{verb} on {len(self.indices):,} images, on {self.device} in {self.precision}")
                self.feeder.fill(self.order.distinct(step or 0))
                if step is None:
                    self._begin()
                self.run.rewind_log(step or 0)
                self._run_steps(step or 0)
        self.model.zero_grad()
        return Trained(self.model.eval(), self.run.folder, self.dataset.unreadable)

    def _begin(self) -> None:
        self.model.encoder.fit(self.feeder.stream("encoder", self.order.fitting_batches()))
        with self.model.evaluating():  # a config that cannot run must not claim the folder
            _, terms = self.objective(self.feeder(self.order.batch(0)[:2]))
        if not terms:
            raise SlotkitError("This model has no loss to train on. Set model.decoder.")
        if self.scored is not None:  # fails now, not hours in
            try_scoring(self.model, self.scoring, self.scored)
        self.run.claim(self.config, **self.facts)
        checkpoint.save(self.run, self.objective, self.optimizer, 0)

    def _run_steps(self, start: int) -> None:
        settings, began, self.saved_step = self.settings, time.monotonic(), start
        with progress("Training", settings.steps, start) as advance, _deferred_stop() as stop:
            batch = self._batch(start)
            for step in range(start, settings.steps):
                done = step + 1
                terms, norm = self.stepper.backward(step, batch)
                batch = self._batch(done)  # while an accelerator is still busy with this one
                self._require_finite(terms["loss"] + norm, done)
                losses = {name: value.item() for name, value in terms.items()}
                self.stepper.update()
                if self._is_due(done, settings.log_every):
                    rate = settings.lr * rate_factor(settings, step)
                    seconds = round(time.monotonic() - began, 2)
                    self.run.log(done, **losses, lr=rate, seconds=seconds)
                if self.scored is not None and self._is_due(done, settings.score_every):
                    self.run.log(done, **score(self.model, self.scoring, self.scored).to_dict())
                if self._is_due(done, settings.checkpoint_every) or stop.is_set():
                    self._checkpoint(done)
                advance(1, f"loss {losses['loss']:.4g}")
                if stop.is_set():
                    say(f"Saved step {done:,}. The same command resumes from there.")
                    raise KeyboardInterrupt

    def _is_due(self, done: int, every: int) -> bool:
        return done % every == 0 or done == self.settings.steps

    def _batch(self, step: int) -> Any:
        return self.feeder(self.order.batch(step)) if step < self.settings.steps else None

    def _checkpoint(self, done: int) -> None:
        # Scattered, since neighbours in a data set of factors look all but the same.
        shown = self.indices[scattered(len(self.indices), _PICTURED_IMAGES)]
        batch = self.feeder([(index, 0) for index in shown.tolist()])
        with self.model.evaluating():
            output = self.model(batch.inputs, precomputed=batch.precomputed["encoder"])
        self._require_finite(output.loss + output.slots.sum(), done)
        save_picture(slot_sheet(self.model, output), self.run.picture_file(done))
        masks = next(iter(output.masks.values()), None)
        is_settled = done > self.settings.warmup or done == self.settings.steps
        if is_settled and masks is not None and (symptom := collapse(masks)):
            self.run.log(done, collapsed=symptom)
            warn(f"At step {done:,} the slots have collapsed: {symptom}.")
        checkpoint.save(self.run, self.objective, self.optimizer, done)
        self.saved_step = done

    def _require_finite(self, value: torch.Tensor, done: int) -> None:
        if not value.isfinite():
            self.run.log(done, stopped="the loss or its gradient is NaN or infinite")
            raise SlotkitError(
                f"The loss or its gradient turned NaN or infinite at step {done:,}. "
                f"{self.run.folder} keeps its checkpoint of step {self.saved_step:,}. "
                "Start a new run with a lower train.lr."
            )


@contextmanager
def _deferred_stop() -> Iterator[threading.Event]:
    """Turn the first Ctrl-C into a flag, so that the step ends and is saved. A second one stops."""
    stop = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield stop
        return

    def on_interrupt(*_: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, previous)

    previous = signal.signal(signal.SIGINT, on_interrupt)
    try:
        yield stop
    finally:
        signal.signal(signal.SIGINT, previous)
