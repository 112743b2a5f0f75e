"""DINOSAUR's encoder (Seitzer et al. 2023): a frozen ViT's tokens are both input and target."""

import copy
from collections.abc import Iterable
from types import MappingProxyType
from typing import Annotated, Any, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

import slotkit
from slotkit.initialisers import Init, initialise
from slotkit.layers import to_map
from slotkit.options import Count, Location, Whole
from slotkit_encoders.backbone import Backbone
from slotkit_encoders.head import PrincipalComponents, TokenMLP
from slotkit_encoders.layers import Layers
from slotkit_encoders.tuned import TunedBlocks


class Dino(slotkit.Encoder):
    """The last block's patch tokens, before the final norm, and an MLP to `slot_dim`.

    If you unfreeze the ViT, it trains as the input, and a frozen copy goes on giving the target.

    Args:
        model: Any of timm's plain ViTs, DeiTs and DINOv3 ViTs. Its weights download on first use.
        weights: A local file of those weights, for a machine with no network.
        layers: The ViT's layers to read and concatenate, in place of the last block. Each is a
            table of `block`, `keys`, `centre` and `weight`, such as `{block = -2, keys = true}`.
        means: A file of the layers' means, in place of those that slotkit ships.
        projection: Map the layers to the few directions in which objects differ, and their parts
            do not: `true` for the projection that slotkit ships, or a file.
        salience: Also give the class token's attention, as the extra `salience`, for `trim`.
        keys: Also give the last block's attention keys, as the extra `keys`, for
            `temporal_similarity`.
        train_blocks: Train copies of this many last blocks; `"all"` trains the embedding too.
            They give the input. The target and the salience stay the frozen ViT's.
        project: Apply the MLP. If false, the tokens keep their width and nothing trains.
        hidden_dim: The MLP's width; by default the tokens'.
        width: The width of the MLP's output; by default `slot_dim`.
        position_code: Add a position code before the MLP.
        init: How the MLP's weights start: as in `"torch"`, with DINOSAUR's `"zero_biases"`, or by
            SPOT's `"xavier"`.
        components: Keep only this many principal components, as input and as target. They are
            fitted before training.
        standardise_target: Give each token of the target a mean of 0 and a variance of 1.
    """

    replayable = True
    renamed_options = MappingProxyType({"metric": "projection"})

    def __init__(
        self,
        *,
        image_size: int,
        slot_dim: int,
        model: str = "vit_base_patch16_224.dino",
        weights: Location | None = None,
        layers: Annotated[tuple[dict[str, Any], ...], Field(min_length=1)] | None = None,
        means: Location | None = None,
        projection: bool | Location = False,
        salience: bool = False,
        keys: bool = False,
        train_blocks: Whole | Literal["all"] = 0,
        project: bool = True,
        hidden_dim: Count | None = None,
        width: Count | None = None,
        position_code: bool = False,
        init: Init = "torch",
        components: Count | None = None,
        standardise_target: bool = False,
    ) -> None:
        super().__init__()
        self.backbone = Backbone(model, weights)
        self.target_backbone: Backbone | None = None
        self.image_size, self.size_step = image_size, self.backbone.patch
        if projection and not layers:
            raise slotkit.SlotkitError("The option projection needs the option layers. Set both.")
        if salience and self.backbone.module.cls_token is None:
            raise slotkit.SlotkitError(f"{model} has no class token to give a salience.")
        if train_blocks and layers:
            raise slotkit.SlotkitError(
                "The option layers reads the frozen ViT, so train_blocks would train nothing. "
                "Set only one of them."
            )
        if width and not project:
            raise slotkit.SlotkitError("The option width is the MLP's, so it needs project=true.")
        self.tuned = TunedBlocks(self.backbone, train_blocks) if train_blocks else None
        if self.tuned is not None:
            self.depths = {f"tuned.{name}": n for name, n in self.tuned.depths().items()}
        self.layers = Layers(self.backbone, layers, means, projection) if layers else None
        self.standardise_target = standardise_target
        self.gives = ("salience",) * salience + ("keys",) * keys
        token_dim = self.layers.width if self.layers else self.backbone.width
        grid = self.backbone.grid(image_size, image_size)
        self.components = PrincipalComponents(token_dim, components) if components else None
        token_dim, width = components or token_dim, width or slot_dim
        self.project = (
            TokenMLP(token_dim, width, hidden_dim or token_dim, position_code) if project else None
        )
        if self.project is not None:
            initialise(self.project, init)
        self.layout = slotkit.Layout(
            feature_dim=width if project else token_dim,
            grid=grid,
            target_dim=token_dim,
            target_grid=grid,
            target_kind="tokens",
        )

    def forward(self, images: Tensor) -> slotkit.Features:
        return self.finish(images, self.precompute(images, {}))

    def precompute(self, images: Tensor, shared: dict[Any, Any]) -> slotkit.Tensors:
        backbone = self._frozen_backbone()
        found = {"tokens": self._tokens(backbone, images, shared)}
        if "salience" in self.gives:
            found["salience"] = backbone.salience(images, shared)
        if "keys" in self.gives:
            found["keys"] = _compact(backbone.keys(images, backbone.depth, shared))
        if (block := self._cached_block()) is not None:
            found["state"] = _compact(backbone._state(images, block, shared))
        return found

    def _cached_block(self) -> int | None:
        """The last frozen block, if copies that train carry on from its output."""
        if self.tuned is None or self.tuned.has_embedding or self.target_backbone is not None:
            return None
        return self.tuned.frozen_blocks

    def _tokens(self, backbone: Backbone, images: Tensor, shared: dict[Any, Any]) -> Tensor:
        if self.layers is not None:  # these tokens are normalised, so half precision is enough
            return self.layers(backbone, images, shared).half()
        return _compact(backbone.output(images, backbone.depth, shared))

    def _frozen_backbone(self) -> Backbone:
        """The ViT that gives the target. A target that trained could shrink to a constant."""
        if self.target_backbone is None and any(
            p.requires_grad for p in self.backbone.parameters()
        ):
            self._copy_backbone()
        if self.target_backbone is None:
            return self.backbone
        return self.target_backbone.requires_grad_(False)  # the user may unfreeze the whole model

    def _copy_backbone(self) -> None:
        self.target_backbone = copy.deepcopy(self.backbone).requires_grad_(False)
        # Saved with the run, so that loading it makes the copy again.
        self.register_buffer(
            "has_target_backbone", self.backbone.mean.new_ones((), dtype=torch.bool)
        )

    def _load_from_state_dict(self, state: Any, prefix: str, *rest: Any) -> None:
        if self.target_backbone is None and f"{prefix}has_target_backbone" in state:
            self._copy_backbone()
        super()._load_from_state_dict(state, prefix, *rest)

    def fingerprint(self) -> str:
        backbone, layers = self._frozen_backbone(), self.layers and self.layers.fingerprint()
        settings = f"{self.image_size} {self.gives} {layers}"
        if (block := self._cached_block()) is not None:
            settings += f" state {block}"
        return f"{backbone.source[0]} {backbone.digest} {settings}"

    def fit(self, batches: Iterable[slotkit.Tensors]) -> None:
        if self.components is not None:
            self.components.fit(batch["tokens"] for batch in batches)

    def finish(self, images: Tensor, precomputed: slotkit.Tensors) -> slotkit.Features:
        grid = self.backbone.grid(*images.shape[2:])
        tokens = target = self._reduced(precomputed["tokens"].to(images.dtype))
        if self.tuned is not None:
            tokens = self._reduced(self.tuned(self.backbone, images, precomputed.get("state")))
        elif self.target_backbone is not None:
            tokens = self._reduced(self._tokens(self.backbone, images, {}).to(images.dtype))
        tokens = tokens if self.project is None else self.project(tokens, grid)
        target = F.layer_norm(target, target.shape[-1:]) if self.standardise_target else target
        extras = {name: precomputed[name].unflatten(1, grid) for name in self.gives}
        return slotkit.Features(
            tokens=tokens, grid=grid, inputs=images, target=to_map(target, grid), extras=extras
        )

    def _reduced(self, tokens: Tensor) -> Tensor:
        return tokens if self.components is None else self.components(tokens)


def _compact(tokens: Tensor) -> Tensor:
    """In the type of mixed precision, if that is on, which halves the cache."""
    device = tokens.device.type
    is_mixed = torch.is_autocast_enabled(device)
    return tokens.to(torch.get_autocast_dtype(device)) if is_mixed else tokens
