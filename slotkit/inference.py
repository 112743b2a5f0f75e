"""`LoadedModel` and `open_model`: running a model over a data set, for scoring and analysis."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs

from slotkit import weights
from slotkit._utils.console import in_batches, say
from slotkit._utils.devices import best_device, reuse_memory, scoring_precision
from slotkit._utils.errors import SlotkitError, warn
from slotkit._utils.processes import process_group
from slotkit.config.construction import HOLD_OUT
from slotkit.config.schema import Config, Source, read_config
from slotkit.data.dataset import Dataset
from slotkit.data.loader import Batch, BatchLoader
from slotkit.data.sampler import Sampler
from slotkit.data.splits import open_dataset
from slotkit.loading import instantiate, locate
from slotkit.model import Model
from slotkit.parts.kinds import Refiner
from slotkit.parts.records import Grouping, Output, Tensors
from slotkit.pipeline import build_refiner
from slotkit.runs.folder import Run


@attrs.frozen(eq=False)
class LoadedModel:
    """A model with the config to evaluate it by, and its run and training step if it has them."""

    model: Model
    config: Config
    run: Run | None = None
    step: int | None = None
    weights_hash: str | None = None

    @functools.cached_property
    def refiner(self) -> Refiner | None:
        return build_refiner(self.config).to(self.model.device) if self.config.eval.refine else None

    def loader(self, dataset: Dataset, *, keep: bool = True) -> BatchLoader:
        precision = scoring_precision(self.config.eval.precision, self.model.device)
        return BatchLoader(
            dataset, self.model.precomputing(), precision, self.model.device, keep=keep
        )

    def batches(
        self,
        dataset: Dataset,
        indices: Sequence[int],
        label: str,
        *,
        store: bool = True,
        alone: bool = False,
    ) -> Iterator[tuple[Sequence[int], Batch]]:
        """View 0 of each image, in batches or `alone`. Call the model within `evaluating`."""
        loader = self.loader(dataset)
        # Images are encoded one at a time, since rounding in a matrix product depends on the batch,
        # and a cache entry must not.
        if store:
            loader.fill([(index, 0) for index in indices], process_group().size, batch_size=1)
        for chunk in in_batches(indices, 1 if alone else self.config.eval_batch_size, label):
            yield chunk, loader([(index, 0) for index in chunk], store)

    def groupings(self, dataset: Dataset, indices: Sequence[int]) -> Iterator[Grouping]:
        for _, batch in self.batches(dataset, indices, "Reading slots"):
            with self.model.evaluating():
                _, grouping = self.model.group(batch.inputs, precomputed=batch.for_model)
            yield grouping

    def output(self, dataset: Dataset, indices: Sequence[int]) -> Output:
        """The model's result for a few images, with no progress bar and nothing cached."""
        with self.model.evaluating():
            batch = self.loader(dataset, keep=False)([(index, 0) for index in indices])
            return self.model(batch.inputs, precomputed=batch.for_model)


def open_model(source: Source | Model, changes: Mapping[str, Any]) -> LoadedModel:
    """Open a run's model, or a recipe's untrained one, on the best device.

    A model that is already built stays on its device.
    """
    reuse_memory()
    if isinstance(source, Model):
        source.require_float32()
        config = read_config(source.config, changes)
        if (config.model, config.seed) != (source.config.model, source.config.seed):
            raise SlotkitError("Overrides cannot change a built model. Pass them to slotkit.load.")
        process_group(source.device.type)
        return LoadedModel(source, config)

    config, run = locate(source, changes)
    process_group(config.device)  # which picks this process's own GPU
    step = (weights.step_of(run.weights_file) if run else 0) if config.train.steps else None
    if step is not None and step < config.train.steps:
        say(f"These weights have had {step:,} of {config.train.steps:,} training steps.")
    if run is not None and (rule := config.data.get(HOLD_OUT)):
        trained = run.config().data
        if trained["name"] == config.data["name"] and trained.get(HOLD_OUT) != rule:
            warn(f"{run.folder} held out other images, so it may have trained on these.")
    model = instantiate(config, run).to(best_device(config.device))
    if run is None:
        model.encoder.fit(_fitting_batches(model, config))
    return LoadedModel(model, config, run, step, run.weights_hash() if run else None)


def _fitting_batches(model: Model, config: Config) -> Iterator[Tensors]:
    """What training would fit the encoder on. The images are opened only if it asks for them."""
    dataset = open_dataset(config, None)
    precision = scoring_precision(config.train.precision, model.device)
    loader = BatchLoader(dataset, {"encoder": model.encoder}, precision, model.device, keep=True)
    yield from loader.for_fitting(Sampler(dataset, config.train, config.seed).fitting_batches())
