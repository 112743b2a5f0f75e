"""`fid`: Fréchet distances from real images to reconstructions (RFID) and new scenes (CFID)."""

import contextlib
import io
from collections import defaultdict
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

import attrs
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from slotkit import options
from slotkit._utils.console import progress
from slotkit._utils.errors import SlotkitError, reason_of
from slotkit.analysis import generation
from slotkit.config.merging import Overrides, changes_of
from slotkit.config.schema import Source
from slotkit.data.splits import open_dataset
from slotkit.images.photos import as_bytes
from slotkit.inference import open_model
from slotkit.model import Model
from slotkit.pretrained import read_state, timm_model


@attrs.frozen(kw_only=True)
class Distances:
    """The result of [`fid`][slotkit.fid]. Compare only those of one network and number of images.

    Attributes:
        network: The network that computed the features.
        images: The number of images in each of the two sets that a distance compares.
        rfid: The distance from the split's images to their reconstructions.
        cfid: The distance to composed scenes; None if the model has no aggregate posterior.
        floor: The distance to as many training images, which is the best that `cfid` could be.
    """

    network: str
    images: int
    rfid: float
    cfid: float | None = None
    floor: float

    def to_dict(self) -> dict[str, Any]:
        """What `slotkit fid --json` prints."""
        return attrs.asdict(self)


def fid(
    source: Source | Model,
    data: str | PathLike[str] | None = None,
    *,
    network: str = "inception",
    weights: str | PathLike[str] | None = None,
    noise: float = 0.0,
    overrides: Overrides = (),
) -> Distances:
    """Compute RFID and CFID on `eval.images` images of `eval.split`.

    Args:
        source: A run or a model that reconstructs images.
        data: The data set's folder; by default the one that the run was trained on.
        network: `"inception"`, the standard network, which needs the extra `fid`; or any of timm's
            models, as `"vit_small_patch16_224.dino"`.
        weights: A local file of that network's weights.
        noise: As for [`sample`][slotkit.sample].
        overrides: Changes to the config.
    """
    loaded = open_model(source, changes_of(overrides, data))
    model, config = loaded.model, loaded.config
    generation.require_images(model)
    real, training = open_dataset(config, config.eval.split), open_dataset(config)
    indices = real.subset(min(config.eval.images or len(real), len(training))).tolist()
    options.conform(len(indices), Annotated[int, Field(ge=2)], "The number of images")
    path = None if weights is None else Path(weights).expanduser()
    is_standard = network == "inception"
    describe = _inception(path, model.device) if is_standard else _timm(network, path, model.device)
    posterior = None
    with contextlib.suppress(generation.NoMixtureError):
        posterior = generation.posterior_of(loaded, None)

    truth, sides = _Gaussian(), defaultdict[str, _Gaussian](_Gaussian)
    with model.evaluating():
        for _, batch in loaded.batches(real, indices, "Reconstructing"):
            output = model(batch.inputs, precomputed=batch.for_model)
            sides["rfid"].add(describe(model.reconstruct(output)))
            truth.add(describe(batch.inputs))
        others = training.subset(len(indices)).tolist()
        for _, batch in loaded.batches(training, others, "Reading training images"):
            sides["floor"].add(describe(batch.inputs))
        if posterior is not None:
            with progress("Composing", len(indices)) as advance:
                for drawn in generation.scenes(loaded, posterior, len(indices), config.seed, noise):
                    sides["cfid"].add(describe(drawn))
                    advance(len(drawn))
    found = {name: truth.distance(side) for name, side in sides.items()}
    return Distances(network=network, images=len(indices), **found)


class _Gaussian:
    """A Gaussian fitted to features by running sums.

    The sums are in float64, and so on the CPU, since some GPUs lack that type.
    """

    def __init__(self) -> None:
        self._count = 0
        self._sums = self._products = torch.zeros((), dtype=torch.float64)

    def add(self, features: Tensor) -> None:
        features = features.cpu().double()
        self._count += len(features)
        self._sums = self._sums + features.sum(dim=0)
        self._products = self._products + features.T @ features

    def moments(self) -> tuple[Tensor, Tensor]:
        mean = self._sums / self._count
        return mean, (self._products - self._count * mean.outer(mean)) / (self._count - 1)

    def distance(self, other: _Gaussian) -> float:
        """The squared Fréchet distance, as in Heusel et al. 2017."""
        (mean, spread), (other_mean, other_spread) = self.moments(), other.moments()
        product = spread @ other_spread
        if not product.isfinite().all():  # LAPACK may crash on these
            raise SlotkitError("Some images have features that are not finite. Check the weights.")
        root = torch.linalg.eigvals(product).sqrt().real.sum()
        between_means = (mean - other_mean).square().sum()
        return float(between_means + (spread + other_spread).trace() - 2 * root)


def _inception(weights: Path | None, device: torch.device) -> Callable[[Tensor], Tensor]:
    try:
        from torch_fidelity import FeatureExtractorInceptionV3

        file = None
        if weights:  # torch-fidelity would run any code in the file, so it gets only the tensors
            torch.save(dict(read_state(weights)), file := io.BytesIO())
            file.seek(0)
        with torch.random.fork_rng(devices=[]):
            network = FeatureExtractorInceptionV3("inception-v3-compat", ["2048"], file)
    except Exception as error:  # the import, the download and the file each fail in their own way
        raise SlotkitError(
            f"Cannot load the standard Inception network ({reason_of(error)}). It needs the extra "
            "slotkit[fid], and a download or --weights with torch-fidelity's file. Or name a timm "
            "model, as vit_small_patch16_224.dino."
        ) from error
    network.to(device).eval()
    return lambda images: network(as_bytes(images))[0]


def _timm(name: str, weights: Path | None, device: torch.device) -> Callable[[Tensor], Tensor]:
    network = timm_model(name, weights).to(device).eval()
    settings = network.pretrained_cfg
    mean, std = (torch.tensor(settings[k], device=device)[:, None, None] for k in ("mean", "std"))

    def describe(images: Tensor) -> Tensor:
        size = settings["input_size"][1:]
        images = F.interpolate(images.clamp(0, 1), size, mode="bicubic", antialias=True)
        return network((images - mean) / std)

    return describe
