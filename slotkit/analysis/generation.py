"""`aggregate_posterior` and `sample`: fitting and saving a posterior, and drawing scenes."""

from collections.abc import Iterator
from contextlib import suppress
from os import PathLike
from pathlib import Path

import torch
from torch import Tensor

from slotkit import options, weights
from slotkit._utils.console import say
from slotkit._utils.errors import SlotkitError
from slotkit._utils.files import is_foreign
from slotkit.analysis.posterior import AggregatePosterior
from slotkit.config.merging import Overrides, changes_of
from slotkit.config.schema import Source
from slotkit.data.splits import open_dataset
from slotkit.inference import LoadedModel, open_model
from slotkit.model import Model
from slotkit.parts.records import Grouping, Tensors
from slotkit.pictures import check_picture, contact_sheet, save_picture

DEFAULT_IMAGES = 10_000
_MAX_PICTURED = 256
_STORED = {"key", "means", "variances", "weights", "active"}
_LATENT = ("latent_means", "latent_variances")  # extras that stochastic tokens lead to


class NoMixtureError(SlotkitError):
    """The grouper gives no variances or mixing weights, so its slots define no density."""


def aggregate_posterior(
    source: Source | Model,
    data: str | PathLike[str] | None = None,
    *,
    images: int | None = None,
    overrides: Overrides = (),
) -> AggregatePosterior:
    """The mixture of the training images' slots, for a grouper that gives variances and weights.

    A run keeps it in `aggregate.safetensors`, and then opens it without the data. It is fitted
    again if the weights change or `images` is given. One fitted on other images or with other
    settings than the run's own is not kept.

    Args:
        source: A run, a model, or a recipe, which is untrained.
        data: The data set's folder; by default the one that the run was trained on.
        images: How many to fit on; by default up to 10,000. Each takes `8 K S` bytes.
        overrides: Changes to the config.
    """
    return posterior_of(open_model(source, changes_of(overrides, data)), images)


def posterior_of(loaded: LoadedModel, images: int | None) -> AggregatePosterior:
    images = options.conform(images, options.Count | None, "The number of images")
    config, run = loaded.config, loaded.run if _is_as_trained(loaded) else None
    state = weights.own_state(loaded.model)
    # Hash the weights under their names in the run's own format, so that a posterior saved by an
    # older version still matches.
    if run:
        state = weights.renamed(state, {new: old for old, new in run.renamed_weights().items()})
    key = torch.tensor(list(weights.digest(state).encode()))
    if run and is_foreign(run.aggregate_file, _is_a_posterior) and run.is_writable:
        say(f"slotkit did not make {run.aggregate_file}, so the posterior is not kept there.")
        run = None
    if run and run.aggregate_file.exists() and not images:
        saved = weights.read(run.aggregate_file)
        if torch.equal(saved.pop("key"), key):
            say(f"Using the run's aggregate posterior, of {len(saved['means']):,} images.")
            return AggregatePosterior(**saved).eval()

    dataset = open_dataset(config)
    indices, done = dataset.training_subset(images or DEFAULT_IMAGES).tolist(), 0
    tensors: Tensors = {}
    for grouping in loaded.groupings(dataset, indices):
        for name, values in _sorted_components(grouping).items():
            if name not in tensors:
                tensors[name] = values.new_empty(len(indices), *values.shape[1:])
            tensors[name][done : done + len(values)] = values
        done += len(grouping.slots)
    if run and run.is_writable:
        weights.write(run.aggregate_file, tensors | {"key": key})
    return AggregatePosterior(**tensors).eval()


def _is_a_posterior(path: Path) -> bool:
    with suppress(SlotkitError):
        return weights.read(path).keys() - {*_LATENT} == _STORED
    return False


def _is_as_trained(loaded: LoadedModel) -> bool:
    """Whether this is a run with its own settings, on its own images, wherever they now are."""
    if loaded.run is None:
        return False
    config, stored = loaded.config, loaded.run.config()
    if (config.model, config.seed) != (stored.model, stored.seed):
        return False
    if config.data == stored.data:
        return True
    dataset = open_dataset(config)
    found = dataset.list_hash(dataset.training_subset(stored.train.images))
    return found == loaded.run.record().get("image_list_hash")


def _sorted_components(grouping: Grouping) -> Tensors:
    """Each image's mixture components, sorted by decreasing weight, on the CPU."""
    if grouping.variances is None or grouping.weights is None:
        raise NoMixtureError(
            "This model's slots are not a Gaussian mixture, so it has no aggregate posterior. "
            "That needs a grouper that gives variances and weights, such as psa or psa_proj."
        )
    active = torch.ones_like(grouping.weights) > 0 if grouping.active is None else grouping.active
    shares = grouping.weights * active
    shares, order = (shares / shares.sum(dim=1, keepdim=True)).sort(dim=1, descending=True)
    rows = torch.arange(len(order), device=order.device)[:, None]
    means = grouping.slots if grouping.means is None else grouping.means
    found = {"means": means, "variances": grouping.variances, "active": active}
    found = {name: values[rows, order].cpu() for name, values in found.items()}
    latent = {name: values.cpu() for name, values in grouping.extras.items() if name in _LATENT}
    return found | latent | {"weights": shares.cpu()}


def sample(
    source: Source | Model,
    data: str | PathLike[str] | None = None,
    *,
    count: int = 32,
    seed: int = 0,
    noise: float = 0.0,
    images: int | None = None,
    picture: str | PathLike[str] | None = None,
    overrides: Overrides = (),
) -> Tensor:
    """New scenes, `count 3 H W`, each composed of slots from the aggregate posterior.

    Args:
        source: A run or a model that reconstructs images.
        data: As for [`aggregate_posterior`][slotkit.aggregate_posterior].
        count: How many scenes.
        seed: The random seed.
        noise: The share of each slot's standard deviation to add to its mean. A decoder has seen
            only means, unless its grouper was trained with `sample=true`.
        images: As for `aggregate_posterior`.
        picture: A PNG file to show them in, if there are up to 256.
        overrides: Changes to the config.
    """
    count = options.conform(count, options.Count, "The number of scenes")
    if picture is not None and count > _MAX_PICTURED:
        raise SlotkitError(f"A picture holds up to {_MAX_PICTURED} scenes, not {count:,}.")
    path = None if picture is None else check_picture(picture)
    loaded = open_model(source, changes_of(overrides, data))
    require_images(loaded.model)
    posterior = posterior_of(loaded, images)
    drawn = torch.cat([batch.cpu() for batch in scenes(loaded, posterior, count, seed, noise)])
    if path is not None:
        save_picture(contact_sheet(drawn), path)
    return drawn


def require_images(model: Model) -> None:
    """Refuse, before any fitting, a model that cannot draw images."""
    with model.evaluating():
        slots = torch.zeros(1, 1, model.sizes["slot_dim"], device=model.device)
        model.generate(slots)
    if not model.target.takes_images:
        raise SlotkitError(f"This model draws {model.sizes['target_kind']}, not images.")


def scenes(
    loaded: LoadedModel, posterior: AggregatePosterior, count: int, seed: int, noise: float
) -> Iterator[Tensor]:
    """Yield batches of images that are decoded from newly composed slots."""
    model, size = loaded.model, loaded.config.eval.batch_size
    noise = options.conform(noise, options.NonNegative, "noise")
    slots, active = posterior.compose(count, seed, noise)
    for batch in zip(slots.split(size), active.split(size), strict=True):
        with model.evaluating():
            drawn = model.generate(*(values.to(model.device) for values in batch))
        yield drawn.clamp(0, 1)
