"""One training step: the gradients, then the update."""

import math

import torch
from torch import Tensor, nn

from slotkit.cache import Batch
from slotkit.config import Precision
from slotkit.hardware import autocast
from slotkit.parts import Part
from slotkit.records import Tensors
from slotkit.training.objective import Objective
from slotkit.training.optimizer import Optimizer
from slotkit.training.replay import Replayed, is_replayable


class Stepper:
    """The two halves are apart, so that the trainer can refuse a NaN before it reaches weights."""

    def __init__(self, objective: Objective, precision: Precision) -> None:
        self._objective, self._precision = objective, precision
        self._config, self._device = objective.model.config, objective.model.device
        self._parts = [module for module in objective.modules() if isinstance(module, Part)]
        self.optimizer = Optimizer(objective, self._config.train, precision)
        replays = self._device.type == "cuda" and is_replayable(objective)
        self._backward = Replayed(self._gradients) if replays else self._gradients
        self.update = Replayed(self.optimizer.step) if replays else self.optimizer.step

    def backward(self, step: int, batch: Batch) -> tuple[Tensors, Tensor]:
        """Take the gradients, and give the losses by name and the gradient's norm."""
        # Seeded by the step, so that a resume needs no generator's state.
        torch.manual_seed(self._config.seed + 0x9E3779B1 * (step + 1))
        self.optimizer.set_rates(step)
        for part in self._parts:
            part.set_step(step)
        return self._backward(batch.inputs, batch.precomputed)

    def _gradients(self, inputs: Tensor, precomputed: dict[str, Tensors]) -> tuple[Tensors, Tensor]:
        self._objective.zero_grad()
        with autocast(self._precision, self._device):
            loss, terms = self._objective(Batch(inputs, precomputed))
        loss.backward()
        limit = self._config.train.clip or math.inf
        norm = nn.utils.clip_grad_norm_(self.optimizer.parameters, limit)
        return {name: value.detach() for name, value in {"loss": loss, **terms}.items()}, norm
