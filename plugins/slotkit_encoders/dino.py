"""DINOSAUR's encoder (Seitzer et al. 2023): a frozen ViT's tokens are both input and target."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

import slotkit
from slotkit.layers import to_map
from slotkit.options import Count, Location
from slotkit_encoders.backbone import Backbone
from slotkit_encoders.head import PrincipalComponents, Projection


class Dino(slotkit.Encoder):
    """The last block's patch tokens, before the final norm, and an MLP to `slot_dim`.

    Args:
        model: Any of timm's plain ViTs. Its weights download on first use.
        weights: A local file of those weights, for a machine with no network.
        project: Without the MLP, the tokens keep their width and nothing trains.
        hidden_dim: The MLP's width; by default the tokens'.
        position_code: Add a position code before the MLP.
        components: Reconstruct only this many principal components, fitted before training.
    """

    def __init__(
        self,
        *,
        image_size: int,
        slot_dim: int,
        model: str = "vit_base_patch16_224.dino",
        weights: Location | None = None,
        project: bool = True,
        hidden_dim: Count | None = None,
        position_code: bool = False,
        components: Count | None = None,
    ) -> None:
        super().__init__()
        self.backbone = Backbone(model, weights)
        self.image_size = image_size
        width, grid = self.backbone.width, self.backbone.grid(image_size, image_size)
        self.project = (
            Projection(width, slot_dim, hidden_dim or width, position_code) if project else None
        )
        self.components = PrincipalComponents(width, components) if components else None
        self.layout = slotkit.Layout(
            feature_dim=slot_dim if project else width,
            grid=grid,
            target_dim=components or width,
            target_grid=grid,
            target_kind="tokens",
        )

    def forward(self, images: Tensor) -> slotkit.Features:
        return self.finish(images, self.precompute(images, {}))

    def precompute(self, images: Tensor, shared: dict[Any, Any]) -> slotkit.Tensors:
        tokens = self.backbone.output(images, self.backbone.depth, shared)
        if torch.is_autocast_enabled(images.device.type):  # halves the cache
            tokens = tokens.to(torch.get_autocast_dtype(images.device.type))
        return {"tokens": tokens}

    def fingerprint(self) -> str:
        return f"{self.backbone.digest} {self.image_size}"

    def fit(self, batches: Iterable[slotkit.Tensors]) -> None:
        if self.components is not None:
            self.components.fit(batch["tokens"] for batch in batches)

    def finish(self, images: Tensor, precomputed: slotkit.Tensors) -> slotkit.Features:
        tokens, grid = precomputed["tokens"].to(images.dtype), self.backbone.grid(*images.shape[2:])
        target = tokens if self.components is None else self.components(tokens)
        if self.project is not None:
            tokens = self.project(tokens, grid)
        return slotkit.Features(
            tokens=tokens, grid=grid, inputs=images, target=to_map(target, grid)
        )
