"""Fréchet distances from real images to reconstructions (RFID) and to composed scenes (CFID)."""

import contextlib
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

import attrs
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn
from torchmetrics.image.fid import FrechetInceptionDistance

from slotkit import options
from slotkit.config import Source
from slotkit.console import progress
from slotkit.errors import SlotkitError
from slotkit.generation import sampling
from slotkit.images import as_bytes
from slotkit.inference import batches, changes_of, open_subject
from slotkit.model import Model
from slotkit.pretrained import timm_model
from slotkit.recipes import Overrides
from slotkit.splits import open_dataset


@attrs.frozen(kw_only=True)
class Distances:
    """The result of [`fid`][slotkit.fid]. Compare only those of one network and number of images.

    Attributes:
        network: What gave the features.
        images: How many there were on each side.
        rfid: From the split's images to their reconstructions.
        cfid: From them to composed scenes; None if the model has no aggregate posterior.
        floor: From them to as many training images: the best that `cfid` could be.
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
    """Take RFID and CFID with torchmetrics, on `eval.images` of `eval.split`.

    Args:
        source: A run or a model that reconstructs images.
        data: The data set's folder; by default the one that the run was trained on.
        network: `"inception"`, the standard network, which needs the extra `fid`; or any of timm's
            models, as `"vit_small_patch16_224.dino"`.
        weights: A local file of that timm model's weights.
        noise: As for [`sample`][slotkit.sample].
        overrides: Changes to the config.
    """
    subject = open_subject(source, changes_of(overrides, data))
    model, config = subject.model, subject.config
    sampling.require_images(model)
    real, training = open_dataset(config, config.eval.split), open_dataset(config)
    indices = real.subset(min(config.eval.images or len(real), len(training))).tolist()
    options.conform(len(indices), Annotated[int, Field(ge=2)], "The number of images")
    describe, width = _network(network, None if weights is None else Path(weights), model.device)
    metrics = {name: _metric(width, model.device) for name in ("rfid", "floor")}
    with contextlib.suppress(sampling.NoMixtureError):
        posterior = sampling.posterior_of(subject, None)
        metrics["cfid"] = _metric(width, model.device)

    with model.evaluating():
        for _, batch in batches(model, config, real, indices, "Reconstructing"):
            output = model(batch.inputs, precomputed=batch.precomputed["encoder"])
            metrics["rfid"].update(describe(model.reconstruct(output)), real=False)
            features = describe(batch.inputs)
            for metric in metrics.values():
                metric.update(features, real=True)
        others = training.subset(len(indices)).tolist()
        for _, batch in batches(model, config, training, others, "Reading training images"):
            metrics["floor"].update(describe(batch.inputs), real=False)
        if "cfid" in metrics:
            with progress("Composing", len(indices)) as advance:
                for drawn in sampling.scenes(subject, posterior, len(indices), config.seed, noise):
                    metrics["cfid"].update(describe(drawn), real=False)
                    advance(len(drawn))
    found: dict[str, Any] = {name: metric.compute().item() for name, metric in metrics.items()}
    return Distances(network=network, images=len(indices), **found)


def _metric(width: int, device: torch.device) -> FrechetInceptionDistance:
    """One that takes features, so that the real images pass through the network once for all."""
    identity: Any = nn.Identity()
    identity.num_features = width
    return FrechetInceptionDistance(identity).to(device)


def _network(
    name: str, weights: Path | None, device: torch.device
) -> tuple[Callable[[Tensor], Tensor], int]:
    if name == "inception":
        try:
            inception: Any = FrechetInceptionDistance().inception.to(device)
        except (ImportError, OSError) as error:
            raise SlotkitError(
                f"Cannot load the standard Inception network ({error}). It needs the extra "
                "slotkit[fid] and a download. Or name a timm model, as vit_small_patch16_224.dino."
            ) from error
        return lambda images: inception(as_bytes(images)), 2048

    network = timm_model(name, weights).to(device).eval()
    settings = network.pretrained_cfg
    mean, std = (torch.tensor(settings[k], device=device)[:, None, None] for k in ("mean", "std"))

    def describe(images: Tensor) -> Tensor:
        size = settings["input_size"][1:]
        images = F.interpolate(images.clamp(0, 1), size, mode="bicubic", antialias=True)
        return network((images - mean) / std)

    return describe, network.head_hidden_size
