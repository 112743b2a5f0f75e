"""Setting up Adam and Muon, the learning-rate schedule, and saving the optimisers' state."""

import math
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import torch
from torch import nn

from slotkit._utils.errors import SlotkitError, unknown
from slotkit.config.schema import MODEL_PARTS, TrainConfig
from slotkit.parts.kinds import Part
from slotkit.parts.records import Tensors
from slotkit.registry import STAGE_KINDS
from slotkit.training.muon import Muon

_SMALLEST_MUON_SIDE = 16


def rate_factor(settings: TrainConfig, step: int) -> float:
    """The fraction of the peak learning rate at `step`, which is counted from 0."""
    warmup = min(1.0, (step + 1) / settings.warmup) if settings.warmup else 1.0
    start = settings.warmup if settings.decay_after_warmup or settings.decay == "cosine" else 0
    done, span = max(0, step - start), max(1, settings.steps - start)
    match settings.decay:
        case "linear":
            left = 1 - done / span
        case "exponential":
            left = 0.5 ** (done / settings.half_life)
        case "cosine":
            left = (1 + math.cos(math.pi * done / span)) / 2
        case _:
            return warmup
    floor = settings.final_lr / settings.lr
    return warmup * (floor + (1 - floor) * left)


class Optimizer:
    """Adam for everything, or Muon for the matrices and Adam for the rest."""

    def __init__(self, module: nn.Module, settings: TrainConfig, precision: str) -> None:
        self._settings = settings
        named = {
            name.removeprefix("model."): parameter
            for name, parameter in module.named_parameters()
            if parameter.requires_grad
        }
        if not named and settings.steps:
            raise SlotkitError("This model has nothing to train. Set train.steps=0.")
        self.parameters = list(named.values())

        groups: dict[tuple[bool, float, float], list[nn.Parameter]] = defaultdict(list)
        scales = _by_module("train.lr_scale", settings.lr_scale or {}, named, 1.0)
        depths, decays = _depths(module), _weight_decays(settings.weight_decay, named)
        for name, parameter in named.items():
            by_muon = settings.optimizer == "muon" and _is_matrix(name, parameter, settings)
            scale = scales[name] * settings.block_decay ** _of_longest_prefix(name, depths, 0)
            lr = scale * (settings.muon_lr if by_muon else settings.lr)
            groups[by_muon, lr, decays[name]].append(parameter)
        # The rates are tensors on the device, so that a replayed CUDA graph sees them change.
        adam, muon = (
            [
                {"params": group, "lr": group[0].new_tensor(lr), "peak": lr, "weight_decay": decay}
                for (is_muon, lr, decay), group in groups.items()
                if is_muon == by_muon
            ]
            for by_muon in (False, True)
        )
        self._optimizers: dict[str, torch.optim.Optimizer] = {}
        if adam:
            self._optimizers["adam"] = torch.optim.AdamW(
                adam, fused=True, capturable=self.parameters[0].is_cuda
            )
        if muon:
            dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
            self._optimizers["muon"] = Muon(muon, 0.0, dtype)  # each group has its own decay

    def set_rates(self, step: int) -> None:
        for optimizer in self._optimizers.values():
            for group in optimizer.param_groups:
                group["lr"].fill_(group["peak"] * rate_factor(self._settings, step))

    def step(self) -> None:
        for optimizer in self._optimizers.values():
            optimizer.step()

    def state(self) -> Tensors:
        return {
            f"{name}.{index}.{key}": value
            for name, optimizer in self._optimizers.items()
            for index, state in optimizer.state_dict()["state"].items()
            for key, value in state.items()
        }

    def restore(self, tensors: Tensors) -> None:
        for name, optimizer in self._optimizers.items():
            state: dict[int, dict[str, Any]] = defaultdict(dict)
            for path, value in tensors.items():
                owner, index, key = path.split(".")
                if owner == name:
                    state[int(index)][key] = value.clone()
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})


def _is_kernel(name: str, parameter: nn.Parameter) -> bool:
    return parameter.ndim >= 2 and "weight" in name.rpartition(".")[2]


def _is_matrix(name: str, parameter: nn.Parameter, settings: TrainConfig) -> bool:
    """Whether Muon suits it. A convolution's kernel counts as a matrix over its first axis."""
    if not _is_kernel(name, parameter) or (parameter.ndim > 2 and not settings.muon_kernels):
        return False
    return min(parameter.flatten(1).shape) >= _SMALLEST_MUON_SIDE


def _by_module(
    key: str, by_prefix: dict[str, float], names: Collection[str], default: float
) -> dict[str, float]:
    """Each parameter's value in the table `key`: that of the longest prefix of its name."""
    known = {prefix for name in names for prefix in _prefixes(name)}
    # A whole part may be named though it has no weights, so that swapping it needs no other edit.
    if wrong := by_prefix.keys() - known - {*MODEL_PARTS, *STAGE_KINDS}:
        raise unknown(f"module in {key}:", min(wrong), {p for p in known if p.count(".") < 2})
    return {name: _of_longest_prefix(name, by_prefix, default) for name in names}


def _weight_decays(
    given: float | dict[str, float], named: dict[str, nn.Parameter]
) -> dict[str, float]:
    """A number is for every parameter. A table spares biases, norms and position codes."""
    if not isinstance(given, dict):
        return dict.fromkeys(named, given)
    decays = _by_module("train.weight_decay", given, named, 0.0)
    return {name: decays[name] * _is_kernel(name, named[name]) for name in named}


def _depths(module: nn.Module) -> dict[str, float]:
    parts = {path: part for path, part in module.named_modules() if isinstance(part, Part)}
    return {
        f"{path}.{name}".removeprefix("model."): depth
        for path, part in parts.items()
        for name, depth in part.depths.items()
    }


def _prefixes(name: str) -> list[str]:
    return [name.rsplit(".", cut)[0] for cut in range(name.count(".") + 1)]


def _of_longest_prefix(name: str, by_prefix: dict[str, float], default: float) -> float:
    return next((by_prefix[prefix] for prefix in _prefixes(name) if prefix in by_prefix), default)
