"""Layers and tensor helpers for plug-ins: MLPs, position codes, attention and `Frozen`."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, Self

import torch
import torch.nn.functional as F
import xxhash
from einops import rearrange
from torch import Tensor, nn

from slotkit._utils.errors import SlotkitError
from slotkit._utils.noise import batch_noise
from slotkit.parts.target import Target

# This keeps a chunk under 32 MB. Above that, glibc maps fresh pages for each tensor, which is slow.
_CHUNK_VALUES = 7_500_000
_LOGITS_AT_ONCE = 2**20  # so many attention logits stay in a processor's cache


def mlp(widths: Sequence[int], activation: Callable[[], nn.Module] = nn.ReLU) -> nn.Sequential:
    """Linear layers from the first width to the last, with an activation between each two."""
    layers = [m for sizes in pairwise(widths) for m in (nn.Linear(*sizes), activation())]
    return nn.Sequential(*layers[:-1])


def to_map(tokens: Tensor, grid: Sequence[int]) -> Tensor:
    """`B N C` as `B C h w`, without a copy."""
    return rearrange(tokens, "b (h w) c -> b c h w", h=grid[0], w=grid[1])


def to_tokens(maps: Tensor) -> Tensor:
    """`B C h w` as `B N C`."""
    return rearrange(maps, "b c h w -> b (h w) c")


def to_patches(maps: Tensor, patch: int) -> Tensor:
    """`B C H W` as a coarser map of `C × patch²` channels, padded with zeros to whole patches."""
    if patch == 1:
        return maps
    maps = F.pad(maps, (0, -maps.shape[3] % patch, 0, -maps.shape[2] % patch))
    cells = rearrange(maps, "b c (h p) (w q) -> b h w (c p q)", p=patch, q=patch)
    return cells.permute(0, 3, 1, 2)


def from_patches(maps: Tensor, patch: int, size: Sequence[int | None]) -> Tensor:
    """The inverse of `to_patches`, for maps of this `size`."""
    maps = rearrange(maps, "b (c p q) h w -> b c (h p) (w q)", p=patch, q=patch)
    return maps[..., : size[0], : size[1]]


def coordinates(grid: Sequence[int], device: torch.device | None = None) -> Tensor:
    """Each cell's `(y, x)`, from 0 to 1, as `N 2`."""
    return torch.cartesian_prod(*(torch.linspace(0, 1, side, device=device) for side in grid))


def full_precision(like: Tensor) -> torch.autocast:
    """A context that turns mixed precision off on the device of `like`."""
    return torch.autocast(like.device.type, enabled=False)


def widened(values: Tensor) -> Tensor:
    """`values` in float32, or float64 if they already are."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def is_recording() -> bool:
    """True under `torch.compile` or CUDA graph capture, where no tensor's value may be read."""
    return torch.compiler.is_compiling() or (
        torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
    )


def in_chunks(
    function: Callable[..., Sequence[Tensor]], *batches: Tensor, values: int
) -> Sequence[Tensor]:
    """`function(*batches)`, a few images at a time on a CPU, where large tensors are slow.

    Args:
        function: Its arguments and results have the images as their first axis.
        batches: Its arguments.
        values: The size of its largest tensor, for one image.
    """
    if not batches[0].is_cpu or is_recording() or len(batches[0]) * values <= _CHUNK_VALUES:
        return function(*batches)
    size, threads = max(1, _CHUNK_VALUES // values), torch.get_num_threads()
    size = size // threads * threads or size  # batched products give each thread whole images
    results = map(function, *(batch.split(size) for batch in batches), strict=True)
    return [torch.cat(pieces) for pieces in zip(*results, strict=True)]


def compete(logits: Tensor, dim: int, ground: bool = False) -> Tensor:
    """A softmax over the slots in `dim`, in float32 or better.

    With `ground` they also compete with a logit of zero, which for one slot is a sigmoid.
    """
    logits = widened(logits)
    if not ground:
        return logits.softmax(dim)
    if logits.shape[dim] == 1:
        return logits.sigmoid()
    return logits.softmax(dim) * logits.logsumexp(dim, keepdim=True).sigmoid()


def uniform_like(values: Tensor) -> Tensor:
    """Training noise in [0, 1) for `B ...` values, the same however their batch is split."""
    return batch_noise(torch.rand, values.shape, values.device)


def one_hot(scores: Tensor) -> Tensor:
    """One for the greatest of the last axis, and zero for the rest."""
    return torch.zeros_like(scores).scatter_(-1, scores.argmax(dim=-1, keepdim=True), 1)


def reconstruction_loss(values: Tensor, target: Tensor, target_kind: str) -> Tensor:
    """The loss of `B C ...` values under the [`Target`][slotkit.Target] of that name."""
    return Target.named(target_kind).loss(values, target)


def require_built_size(part: str, built: Sequence[int], given: Sequence[int]) -> None:
    """Refuse another size in a part that has weights for each position."""
    if tuple(built) != tuple(given):
        raise SlotkitError(
            f"{part} was built for {built[0]}×{built[1]} positions, and cannot take "
            f"{given[0]}×{given[1]}. Resize the images to the model's image_size."
        )


def require_slots_like_tokens(part: str, feature_dim: int, slot_dim: int) -> None:
    """Refuse, at build time, a `slot_dim` other than the tokens' width.

    It is for parts whose slots are points in the same space as the tokens.
    """
    if feature_dim != slot_dim:
        raise SlotkitError(
            f"{part} puts slots among the tokens, so slot_dim ({slot_dim}) must equal the "
            f"tokens' width ({feature_dim}). Set model.slot_dim={feature_dim}."
        )


def quick_hash(tensors: Iterable[Tensor]) -> str:
    """A hash of the tensors' values in float32, at about the speed of reading them."""
    hasher = xxhash.xxh3_128()
    for values in tensors:
        hasher.update(values.float().flatten().contiguous().numpy(force=True).data)
    return hasher.hexdigest()


class Frozen(nn.Module):
    """Holds a pretrained module, which stays in evaluation mode and gets no gradients.

    A run does not copy its weights unless they have been changed. It keeps their hash, and so
    notices if they are replaced.

    Attributes:
        original: The hash of the weights that it was made with.
        sharing_key: The most recent hash of the weights. Reading it never computes a new one.
        settings: Other settings that affect its results. A run records and checks these too.
        is_from_file: Set it in a subclass whose weights are never random. Saving then need not
            build the model again, to see whether it has to store them.
    """

    is_from_file = False

    def __init__(self, module: nn.Module, settings: Mapping[str, Any] | None = None) -> None:
        super().__init__()
        self.module: Any = module.requires_grad_(False).eval()
        self.settings = dict(settings or {})
        self.original = self.rehash()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    @property
    def digest(self) -> str:
        """A hash of the present weights. After an edit through `.data`, call `rehash`."""
        return self.sharing_key if self._versions() == self._hashed_versions else self.rehash()

    def rehash(self) -> str:
        self._hashed_versions = self._versions()
        self.sharing_key = quick_hash(x for _, x in sorted(self.module.state_dict().items()))
        return self.sharing_key

    def _versions(self) -> list[tuple[int, int]]:
        return [(p.data_ptr(), p.is_inference() or p._version) for p in self.parameters()]


class LinearPositions(nn.Module):
    """Slot Attention's position code: a linear map of the distances to the four borders."""

    def __init__(self, width: int, gain: float = 1.0) -> None:
        super().__init__()
        self.project, self.gain = nn.Linear(4, width), gain

    def forward(self, grid: Sequence[int]) -> Tensor:
        """The code of each cell, `N width`."""
        places = coordinates(grid, self.project.weight.device).to(self.project.weight.dtype)
        return self.project(self.gain * (torch.cat([places, 1 - places], dim=-1) - 0.5))


class LearnedPositions(nn.Module):
    """A learned vector for each cell of `grid`, interpolated for any other grid."""

    def __init__(self, grid: Sequence[int], width: int, std: float = 0.02) -> None:
        super().__init__()
        self.table = nn.Parameter(std * torch.randn(*grid, width))

    def forward(self, grid: Sequence[int]) -> Tensor:
        """The code of each cell, `N width`."""
        if tuple(grid) == self.table.shape[:2]:
            return self.table.flatten(0, 1)
        table = rearrange(self.table, "h w c -> 1 c h w")
        return to_tokens(F.interpolate(table, tuple(grid), mode="bilinear"))[0]


def waves(grid: Sequence[int], width: int) -> Tensor:
    """A position code of random low-frequency sine waves, `h w width`, similar for nearby cells."""
    phases = coordinates(grid) @ (8 * torch.randn(2, width)) + 2 * torch.pi * torch.rand(width)
    return 2**0.5 * phases.sin().view(*grid, width)


class SlotUpdate(nn.Module):
    """Slot Attention's update: a GRU, then a residual MLP unless `hidden_dim` is 0."""

    def __init__(self, slot_dim: int, hidden_dim: int) -> None:
        super().__init__()
        self.gru = nn.GRUCell(slot_dim, slot_dim)
        self.norm = nn.LayerNorm(slot_dim) if hidden_dim else nn.Identity()
        self.mlp = mlp([slot_dim, hidden_dim, slot_dim]) if hidden_dim else None

    def forward(self, updates: Tensor, slots: Tensor) -> Tensor:
        """New slots from what each attended to and its old value, all `B K S`."""
        slots = self.gru(updates.flatten(0, 1).to(slots.dtype), slots.flatten(0, 1)).view_as(slots)
        return slots if self.mlp is None else slots + self.mlp(self.norm(slots))


def attention(queries: Tensor, keys: Tensor, values: Tensor, *, causal: bool = False) -> Tensor:
    """Scaled dot-product attention over `B N heads width` tensors.

    Training on CUDA uses xformers if it works there. bfloat16 on a CPU uses plain products, where
    torch's fused kernel is no faster than in float32. Everything else uses that kernel.
    """
    # Without gradients, use torch's kernels: compositional contrast then needs forward-mode
    # derivatives, which xformers lacks.
    if queries.is_cuda and torch.is_grad_enabled() and not torch.compiler.is_compiling():
        kernels = _xformers(queries.device, queries.dtype, queries.shape[-1])
        if kernels is not None:
            bias = kernels.LowerTriangularMask() if causal else None
            return kernels.memory_efficient_attention(queries, keys, values, attn_bias=bias)
    queries, keys, values = (x.transpose(1, 2) for x in (queries, keys, values))
    if queries.is_cpu and queries.dtype == torch.bfloat16 and not torch.compiler.is_compiling():
        return _by_products(queries, keys, values, causal).transpose(1, 2)
    return F.scaled_dot_product_attention(queries, keys, values, is_causal=causal).transpose(1, 2)


def _by_products(queries: Tensor, keys: Tensor, values: Tensor, causal: bool) -> Tensor:
    """Attention over `B heads N width` tensors, a few heads at a time."""
    size = (queries.shape[2], keys.shape[2])
    future = queries.new_full(size, -torch.inf).triu_(1) if causal else None
    step = max(1, _LOGITS_AT_ONCE // (size[0] * size[1]))
    if not causal:  # the softmax ignores the keys' mean, and without it the logits keep more digits
        keys = keys - keys.mean(dim=2, keepdim=True)
    given = (queries * queries.shape[-1] ** -0.5, keys.mT, values)
    results = []
    for q, k, v in zip(*(x.flatten(0, 1).contiguous().split(step) for x in given), strict=True):
        logits = q.bmm(k) if future is None else q.bmm(k).add_(future)
        results.append(
            torch.softmax(logits, -1, out=None if logits.requires_grad else logits).bmm(v)
        )
    return torch.cat(results).unflatten(0, queries.shape[:2])


@functools.cache
def _xformers(device: torch.device, dtype: torch.dtype, width: int) -> Any:
    """xformers' kernels, or None if a trial call fails. It can be imported where it cannot run."""
    try:
        from xformers import ops

        with torch.inference_mode(False), torch.enable_grad():
            probe = torch.zeros(1, 8, 1, width, device=device, dtype=dtype, requires_grad=True)
            mask = ops.LowerTriangularMask()
            ops.memory_efficient_attention(probe, probe, probe, attn_bias=mask).sum().backward()
    except ImportError, AttributeError, OSError, RuntimeError, ValueError:
        return None
    return ops
