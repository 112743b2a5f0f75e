"""`probe`: fitting simple models that predict factors from a model's frozen slots."""

import warnings
from collections.abc import Sequence
from os import PathLike
from typing import Any

import attrs
import numpy as np
import torch
from sklearn import (
    compose,
    dummy,
    exceptions,
    linear_model,
    multioutput,
    neural_network,
    preprocessing,
    svm,
)

from slotkit import options
from slotkit._utils.errors import SlotkitError, unknown
from slotkit.analysis.object_slots import FROM_MASKS, object_slots
from slotkit.config.merging import Overrides, changes_of
from slotkit.config.schema import Source
from slotkit.data.dataset import Dataset, on_circle
from slotkit.data.splits import open_dataset
from slotkit.inference import LoadedModel, open_model
from slotkit.model import Model

MAX_IMAGES = 50_000
"""The limit on training images, since an SVM's time grows with the square of their number."""
_SCORED_IMAGES = 5_000
_USUAL_FACTORS = ("shape", "angle")
_MLP = {
    "hidden_layer_sizes": (256,),
    "learning_rate_init": 3e-3,
    "max_iter": 100,
    "random_state": 0,
}


@attrs.frozen(kw_only=True, eq=False)
class Probed:
    """The result of [`probe`][slotkit.probe].

    Attributes:
        images: How many were fitted on (`train`), and scored in each other split.
        scores: By factor, probe, split and measure: `scores["shape"]["svm"]["test"]["accuracy"]`.
            The probe `constant` ignores the slots, and gives the chance level.
        objects: For probes of single objects, how many were matched to a slot in each split.
    """

    images: dict[str, int]
    scores: dict[str, dict[str, dict[str, dict[str, float]]]]
    objects: dict[str, int] = attrs.Factory(dict)

    def to_dict(self) -> dict[str, Any]:
        """What `slotkit probe --json` prints."""
        return attrs.asdict(self)


def probe(
    source: Source | Model,
    data: str | PathLike[str] | None = None,
    *,
    factors: Sequence[str] | None = None,
    images: int = 10_000,
    overrides: Overrides = (),
) -> Probed:
    """Fit a linear model, an MLP and an SVM from slots to factors, and score them on unseen images.

    They are scored on up to 5,000 images of `val`, and of `test` if anything is held out. Text
    factors get an `accuracy`, and numbers an `mse`. A periodic factor, such as an angle, is
    predicted as its cosine and sine: `mse` is the mean over those two, and `error` is the mean
    absolute error in the factor's own unit.

    For a factor of the whole image, its slots are concatenated, sorted by the area of their masks,
    largest first. A factor of each object is predicted from the one slot that is matched to the
    object by their masks. Any data set with true masks has two of those: `class`, and `box`, whose
    corners run from 0 to 1. They are fitted on the split `train`.

    Args:
        source: A run, a model, or a recipe, which is probed untrained.
        data: The data set's folder; by default the one that the run was trained on.
        factors: The factors to predict. By default `shape` and `angle`; or else all the factors of
            each object; or else `class` and `box`.
        images: The most training images, and objects, to fit on: up to 50,000.
        overrides: Changes to the config.
    """
    if not 10 <= options.conform(images, int, "images") <= MAX_IMAGES:
        raise SlotkitError(f"Probes are fitted on 10 to {MAX_IMAGES:,} images, not {images:,}.")
    loaded = open_model(source, changes_of(overrides, data))
    splits = {"train": open_dataset(loaded.config), "val": open_dataset(loaded.config, "val")}
    if splits["train"].held_out:
        splits["test"] = open_dataset(loaded.config, "test")
    names = [factors] if isinstance(factors, str) else list(factors or _defaults(splits["val"]))
    of_objects = _are_of_objects(splits["train"], names)
    if not splits["train"].factors:  # the photos to train on may have no masks
        splits["train"] = open_dataset(loaded.config, "train")

    rows = {split: dataset.scored_subset(_SCORED_IMAGES) for split, dataset in splits.items()}
    train = splits["train"]
    rows["train"] = train.training_subset(images) if train.factors else train.scored_subset(images)
    slots, truth = {}, {}
    for split, dataset in splits.items():
        if of_objects:
            slots[split], truth[split] = object_slots(loaded, dataset, rows[split], names)
        else:
            slots[split] = _slots(loaded, dataset, rows[split])
            truth[split] = {name: dataset.factors[name][rows[split]] for name in names}
    # An SVM's time depends on the number of objects, so that is limited too.
    slots["train"] = slots["train"][:images]
    truth["train"] = {name: values[:images] for name, values in truth["train"].items()}
    scaler = preprocessing.StandardScaler().fit(slots["train"])
    slots = {split: scaler.transform(values) for split, values in slots.items()}
    return Probed(
        images={split: len(chosen) for split, chosen in rows.items()},
        scores={
            name: _probe_factor(slots, {x: truth[x][name] for x in splits}, train.periods.get(name))
            for name in names
        },
        objects={split: len(values) for split, values in slots.items() if of_objects},
    )


def _defaults(dataset: Dataset) -> Sequence[str]:
    if not dataset.factors:
        return (
            FROM_MASKS
            if dataset.truth(dataset.scored_subset(1).tolist(), 8).classes is not None
            else ("box",)
        )
    of_objects = [name for name, x in dataset.factors.items() if x.ndim > 1 and name != "present"]
    return of_objects or _USUAL_FACTORS


def _are_of_objects(dataset: Dataset, names: Sequence[str]) -> bool:
    """Whether these are factors of each object. They must all be, or none."""
    for name in names:
        if name not in (*dataset.factors, *FROM_MASKS):
            raise unknown("factor", name, [*dataset.factors, *FROM_MASKS])
    kinds = {name not in dataset.factors or dataset.factors[name].ndim > 1 for name in names}
    if len(kinds) > 1:
        raise SlotkitError("Probe the factors of whole images and those of objects separately.")
    return kinds.pop()


def _slots(loaded: LoadedModel, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    found = []
    for grouping in loaded.groupings(dataset, rows.tolist()):
        order = grouping.masks.sum(dim=(2, 3)).argsort(dim=1, descending=True, stable=True)
        found.append(grouping.slots.take_along_dim(order[..., None], dim=1).flatten(1).cpu())
    return torch.cat(found).double().numpy()


def _probe_factor(
    slots: dict[str, np.ndarray], truth: dict[str, np.ndarray], period: float | None
) -> dict[str, dict[str, dict[str, float]]]:
    is_text = truth["train"].dtype.kind == "U"
    if len(np.unique(truth["train"], axis=0)) < 2:
        raise SlotkitError(
            f"Every training image has the value {truth['train'][0]}, so there is nothing to probe."
        )
    if period is not None:
        truth = {split: on_circle(values, period) for split, values in truth.items()}
    scores = {}
    estimators = _classifiers() if is_text else _regressors(truth["train"].ndim)
    for name, estimator in estimators.items():
        with warnings.catch_warnings(action="ignore", category=exceptions.ConvergenceWarning):
            estimator.fit(slots["train"], truth["train"])
        scores[name] = {
            split: _measures(estimator.predict(slots[split]), truth[split], period)
            for split in slots
            if split != "train"
        }
    return scores


def _classifiers() -> dict[str, Any]:
    return {
        "linear": linear_model.LogisticRegression(max_iter=300),
        "mlp": neural_network.MLPClassifier(**_MLP),
        "svm": svm.SVC(C=10, cache_size=1000),
        "constant": dummy.DummyClassifier(),
    }


def _regressors(columns: int) -> dict[str, Any]:
    svr = svm.SVR(cache_size=1000)
    estimators = {
        "linear": linear_model.Ridge(),
        "mlp": neural_network.MLPRegressor(**_MLP),
        "svm": multioutput.MultiOutputRegressor(svr) if columns > 1 else svr,
        "constant": dummy.DummyRegressor(),
    }
    # The targets are standardised, so that no hyperparameter depends on a factor's unit.
    wrap, scaler = compose.TransformedTargetRegressor, preprocessing.StandardScaler()
    return {name: wrap(estimator, transformer=scaler) for name, estimator in estimators.items()}


def _measures(predicted: np.ndarray, truth: np.ndarray, period: float | None) -> dict[str, float]:
    if truth.dtype.kind == "U":
        return {"accuracy": float(np.mean(predicted == truth))}
    measures = {"mse": float(np.mean((predicted - truth) ** 2))}
    if period is not None:
        misses = np.angle((predicted @ [1, 1j]) / (truth @ [1, 1j]))
        measures["error"] = float(np.abs(misses).mean() * period / (2 * np.pi))
    return measures
