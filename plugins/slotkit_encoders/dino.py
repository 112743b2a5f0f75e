"""DINOSAUR's encoder (Seitzer et al. 2023): a frozen ViT's tokens are both input and target."""

from collections.abc import Iterable
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

import slotkit
from slotkit.layers import to_map
from slotkit.options import Count, Location
from slotkit_encoders.backbone import Backbone
from slotkit_encoders.head import PrincipalComponents, Projection
from slotkit_encoders.layers import Layers


class Dino(slotkit.Encoder):
    """The last block's patch tokens, before the final norm, and an MLP to `slot_dim`.

    Args:
        model: Any of timm's plain ViTs. Its weights download on first use.
        weights: A local file of those weights, for a machine with no network.
        layers: Read these in place of the last block, side by side. Each is a table of `block`,
            `keys`, `centre` and `weight`, as `{block = -2, keys = true}`.
        means: A file of the layers' means, for a model whose means slotkit does not ship.
        metric: Map the layers to the few directions in which objects differ, and their parts do
            not: `true` for the metric that slotkit ships, or a file.
        salience: Also give the class token's attention, for `trim`.
        project: Without the MLP, the tokens keep their width and nothing trains.
        hidden_dim: The MLP's width; by default the tokens'.
        position_code: Add a position code before the MLP.
        components: Keep only this many principal components, as input and as target. They are
            fitted before training.
    """

    replayable = True

    def __init__(
        self,
        *,
        image_size: int,
        slot_dim: int,
        model: str = "vit_base_patch16_224.dino",
        weights: Location | None = None,
        layers: Annotated[tuple[dict[str, Any], ...], Field(min_length=1)] | None = None,
        means: Location | None = None,
        metric: bool | Location = False,
        salience: bool = False,
        project: bool = True,
        hidden_dim: Count | None = None,
        position_code: bool = False,
        components: Count | None = None,
    ) -> None:
        super().__init__()
        self.backbone = Backbone(model, weights)
        self.image_size, self.size_step = image_size, self.backbone.patch
        if metric and not layers:
            raise slotkit.SlotkitError("dino's metric is of its layers. Set that option too.")
        if salience and not self.backbone.module.has_class_token:
            raise slotkit.SlotkitError(f"{model} has no class token to give a salience.")
        self.layers = Layers(self.backbone, layers, means, metric) if layers else None
        self.has_salience = salience
        width = self.layers.width if self.layers else self.backbone.width
        grid = self.backbone.grid(image_size, image_size)
        self.components = PrincipalComponents(width, components) if components else None
        width = components or width
        self.project = (
            Projection(width, slot_dim, hidden_dim or width, position_code) if project else None
        )
        self.layout = slotkit.Layout(
            feature_dim=slot_dim if project else width,
            grid=grid,
            target_dim=width,
            target_grid=grid,
            target_kind="tokens",
        )

    def forward(self, images: Tensor) -> slotkit.Features:
        return self.finish(images, self.precompute(images, {}))

    def precompute(self, images: Tensor, shared: dict[Any, Any]) -> slotkit.Tensors:
        found = {"tokens": self._tokens(images, shared)}
        if self.has_salience:
            found["salience"] = self.backbone.salience(images, shared)
        return found

    def _tokens(self, images: Tensor, shared: dict[Any, Any]) -> Tensor:
        if self.layers is not None:  # of unit length, so half precision holds them well
            return self.layers(self.backbone, images, shared).half()
        tokens = self.backbone.output(images, self.backbone.depth, shared)
        if torch.is_autocast_enabled(images.device.type):  # halves the cache
            tokens = tokens.to(torch.get_autocast_dtype(images.device.type))
        return tokens

    def fingerprint(self) -> str:
        layers = self.layers.fingerprint() if self.layers else ""
        return (
            f"{self.backbone.digest} {self.image_size} {layers}" + " salience" * self.has_salience
        )

    def fit(self, batches: Iterable[slotkit.Tensors]) -> None:
        if self.components is not None:
            self.components.fit(batch["tokens"] for batch in batches)

    def finish(self, images: Tensor, precomputed: slotkit.Tensors) -> slotkit.Features:
        tokens, grid = precomputed["tokens"].to(images.dtype), self.backbone.grid(*images.shape[2:])
        target = tokens if self.components is None else self.components(tokens)
        tokens = target if self.project is None else self.project(target, grid)
        salience = precomputed["salience"].unflatten(1, grid) if self.has_salience else None
        return slotkit.Features(
            tokens=tokens, grid=grid, inputs=images, target=to_map(target, grid), salience=salience
        )
