"""Diffusion of tokens over their own affinity graph (after Coifman and Lafon 2006).

Raw tokens cluster by appearance, so a person splits into shirt and face. A random walk among
similar neighbours stays within an object for long, and so pulls each object into one cluster.
"""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

import attrs
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

import slotkit
from slotkit.layers import full_precision, to_map, to_tokens, widened
from slotkit.options import Count, Positive, Share, part

MAX_TOKENS = 4096
_WEAKEST_LINK = 1e-6  # no token is left without neighbours


class Diffusion(slotkit.Encoder):
    """Wraps any encoder, and diffuses its tokens. The target stays the inner encoder's.

    The graph comes from the inner encoder's frozen `tokens` if it has them, and is then cached.

    Args:
        inner: The encoder to wrap.
        output: `"tokens"` gives the inner tokens after the walk, layer-normed, and trains them.
            `"coordinates"` gives each token's place in the diffusion map, `modes` wide and of
            length 1: the same clusters with nothing to train.
        steps: The walk's length. A longer one merges more.
        contrast: The walk stops sooner where less than this share of an image's strongest split
            would be left, as among many small objects.
        modes: How many of the graph's eigenvectors to keep.
        power: Sharpens the affinity, `relu(cosine) ** power`.
        radius: The affinity fades as a Gaussian of this many patches.
        upsample: Interpolate the result to a grid this many times finer, for smoother outlines.
    """

    def __init__(
        self,
        *,
        image_size: int,
        inner: slotkit.Encoder = part("dino"),
        output: Literal["tokens", "coordinates"] = "tokens",
        steps: Count = 40,
        contrast: Share = 0.5,
        modes: Count = 16,
        power: Positive = 3.0,
        radius: Positive = 2.3,
        upsample: Annotated[int, Field(ge=1, le=8)] = 1,
    ) -> None:
        super().__init__()
        _require_few_tokens(inner.layout.grid)
        self.inner, self.upsample = inner, upsample
        self.image_size, self.size_step = image_size, inner.size_step
        self.layout = attrs.evolve(inner.layout, grid=self._finer(inner.layout.grid))
        self.steps, self.contrast, self.modes = steps, contrast, modes
        self.power, self.radius = power, radius
        self.gives_coordinates = output == "coordinates"
        if self.gives_coordinates:
            self.inner.requires_grad_(False)  # no gradient passes through the graph
            self.layout = attrs.evolve(self.layout, feature_dim=modes)

    def forward(self, images: Tensor) -> slotkit.Features:
        return self.finish(images, self.precompute(images, {}))

    def precompute(self, images: Tensor, shared: dict[Any, Any]) -> slotkit.Tensors:
        frozen = self.inner.precompute_once(images, shared)
        height, width = (
            cells * side // self.image_size
            for cells, side in zip(self.inner.layout.grid, images.shape[2:], strict=True)
        )
        if "tokens" in frozen and frozen["tokens"].shape[1] == height * width:
            return frozen | self._walk(frozen["tokens"], (height, width))
        return frozen

    def share(self, precomputed: slotkit.Tensors, images: Tensor, shared: dict[Any, Any]) -> None:
        super().share(precomputed, images, shared)
        frozen = {key: value for key, value in precomputed.items() if key not in ("from", "to")}
        self.inner.share(frozen, images, shared)

    def fingerprint(self) -> str | None:
        inner = self.inner.identity()
        return inner and repr(
            (inner, self.steps, self.contrast, self.modes, self.power, self.radius)
        )

    def fit(self, batches: Iterable[slotkit.Tensors]) -> None:
        self.inner.fit(batches)

    def finish(self, images: Tensor, precomputed: slotkit.Tensors) -> slotkit.Features:
        features = self.inner.finish(images, precomputed)
        walk = precomputed if "from" in precomputed else self._walk(features.tokens, features.grid)
        with full_precision(images):
            if self.gives_coordinates:
                # Normalised first, or a small cluster's long vectors would swamp its neighbours.
                places = F.normalize(walk["from"], dim=-1)
                tokens = F.normalize(self._upsampled(places, features.grid), dim=-1)
            else:
                modes = walk["to"].mT @ widened(features.tokens)
                tokens = self._upsampled(walk["from"], features.grid) @ modes
                tokens = F.layer_norm(tokens, tokens.shape[-1:])
        return attrs.evolve(
            features, tokens=tokens.to(images.dtype), grid=self._finer(features.grid)
        )

    def _upsampled(self, tokens: Tensor, grid: tuple[int, int]) -> Tensor:
        if self.upsample == 1:
            return tokens
        return to_tokens(F.interpolate(to_map(tokens, grid), self._finer(grid), mode="bicubic"))

    def _finer(self, grid: tuple[int, int]) -> tuple[int, int]:
        return grid[0] * self.upsample, grid[1] * self.upsample

    @torch.no_grad()
    def _walk(self, tokens: Tensor, grid: tuple[int, int]) -> slotkit.Tensors:
        """Factors `B N modes` of the walk's transition matrix: Pᵗ ≈ from · toᵀ."""
        _require_few_tokens(grid)
        with full_precision(tokens):
            affinity = self._affinity(widened(tokens), grid)
            roots = affinity.sum(dim=-1, keepdim=True).clamp_min(1e-30).sqrt()
            affinity = affinity.div_(roots).div_(roots.mT)
            solved = torch.linalg.eigh(affinity.cpu() if affinity.is_mps else affinity)
            values, vectors = (result.to(roots.device) for result in solved)
        missing = (max(0, self.modes + 1 - len(values[0])), 0)  # a tiny grid has too few modes
        values, vectors = (
            F.pad(values[:, None], missing),
            F.pad(vectors, missing)[..., -self.modes :],
        )
        # An eigenvector's sign is arbitrary, and would differ from one device to the next.
        vectors = vectors * vectors.gather(1, vectors.abs().argmax(dim=1, keepdim=True)).sign()
        strongest_split = values[..., -2:-1].clamp(1e-6, 1 - 1e-6)
        steps = (values.new_tensor(self.contrast).log() / strongest_split.log()).clamp(
            1, self.steps
        )
        fading = values[..., -self.modes :].clamp(0, 1) ** steps
        return {"from": vectors * fading / roots, "to": vectors * roots}

    def _affinity(self, tokens: Tensor, grid: tuple[int, int]) -> Tensor:
        directions = F.normalize(tokens, dim=-1).nan_to_num()
        places = torch.cartesian_prod(*(torch.arange(side).to(tokens) for side in grid))
        nearness = torch.cdist(places, places).square_().div_(-2 * self.radius**2).exp_()
        nearness = F.threshold(nearness, _WEAKEST_LINK, 0).fill_diagonal_(0)  # denormals are slow
        likeness = (directions @ directions.mT).clamp_min_(0).pow_(self.power)
        return likeness.clamp_min_(_WEAKEST_LINK).mul_(nearness)


def _require_few_tokens(grid: tuple[int, int]) -> None:
    if grid[0] * grid[1] > MAX_TOKENS:
        raise slotkit.SlotkitError(
            f"diffusion compares every pair of tokens, so it takes up to {MAX_TOKENS:,}, not "
            f"{grid[0]}×{grid[1]}. Lower model.image_size, or give the inner encoder a stride."
        )
