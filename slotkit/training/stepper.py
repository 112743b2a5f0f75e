"""`Stepper`: one training step, with gradient accumulation, clipping and compilation."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._triton import has_triton

from slotkit._utils import noise
from slotkit._utils.devices import autocast
from slotkit._utils.errors import SlotkitError
from slotkit._utils.processes import process_group
from slotkit.config.schema import TrainConfig
from slotkit.data.loader import Batch
from slotkit.parts.kinds import Part
from slotkit.parts.records import Tensors
from slotkit.training.objective import Objective
from slotkit.training.optimizer import Optimizer
from slotkit.training.replay import Replayed, is_replayable

_STEPS_THAT_PAY_FOR_COMPILING = 20_000


def own_pieces(settings: TrainConfig) -> Sequence[slice]:
    """The rows of each batch that this process takes, in `train.accumulate` pieces."""
    count = process_group().size * settings.accumulate
    if count > settings.batch_size:
        raise SlotkitError(
            f"train.batch_size is the whole batch, and {settings.batch_size} images cannot be "
            f"shared out in {count} pieces (processes × train.accumulate). Raise it."
        )
    cuts = (settings.batch_size * piece // count for piece in range(count + 1))
    return process_group().share([slice(*ends) for ends in pairwise(cuts)])


class Stepper:
    """Keeps `backward` and `update` apart, so that a NaN is caught before the weights change."""

    def __init__(self, objective: Objective, precision: str) -> None:
        self._objective, self._precision = objective, precision
        self._config, self._device = objective.model.config, objective.model.device
        self._parts = [module for module in objective.modules() if isinstance(module, Part)]
        self.pieces = own_pieces(self._config.train)
        # This is an attribute and not an argument, since a replayed function takes only tensors.
        self._rows = self.pieces[0]
        self.optimizer = Optimizer(objective, self._config.train, precision)
        replays = self._device.type == "cuda" and len(self.pieces) == 1 and is_replayable(objective)
        wanted = self._config.train.compile
        pays = replays and self._config.train.steps >= _STEPS_THAT_PAY_FOR_COMPILING
        compiles = pays and has_triton() if wanted == "auto" else wanted
        self._forward: Any = objective
        if compiles:
            self._forward = torch.compile(objective, dynamic=False)
        if compiles and wanted == "auto":  # a machine may lack a C compiler
            forgiving: Any = torch._dynamo.config.patch(suppress_errors=True)
            self._forward = forgiving(lambda batch, compiled=self._forward: compiled(batch))
        wrap: Any = Replayed if replays else lambda function: function
        self._backward, self._clip = wrap(self._gradients), wrap(self._clipped_norm)
        self.update = wrap(self.optimizer.step)

    def backward(self, step: int, batches: Sequence[Batch]) -> tuple[Tensors, Tensor]:
        """Compute one batch's gradients from its pieces. Return the losses and gradient norm."""
        self.optimizer.set_rates(step)
        for part in self._parts:
            part.set_step(step)
        totals: Tensors = {}
        for rows, batch in zip(self.pieces, batches, strict=True):
            self._rows = rows
            # Seeded by the step, so that a resume needs no generator's state.
            torch.manual_seed(self._config.seed + 0x9E3779B1 * (step + 1))
            terms = self._backward(batch.inputs, batch.precomputed)
            totals = {name: totals[name] + terms[name] for name in terms} if totals else terms
        if process_group().size > 1:
            self._add_up(totals)
        return totals, self._clip()

    def _gradients(self, inputs: Tensor, precomputed: dict[str, Tensors]) -> Tensors:
        if self._rows == self.pieces[0]:
            self._objective.zero_grad()
        size = self._config.train.batch_size
        share = (self._rows.stop - self._rows.start) / size
        with noise.rows_of_batch(self._rows, size):
            with autocast(self._precision, self._device):
                loss, terms = self._forward(Batch(inputs, precomputed))
            terms = {name: x * share for name, x in {"loss": loss, **terms}.items()}
            terms["loss"].backward()
        return {name: value.detach() for name, value in terms.items()}

    def _add_up(self, totals: Tensors) -> None:
        """Sum the losses and gradients over all processes.

        A parameter that got no gradient in any process keeps None, as it would in a single process.
        """
        parameters = self.optimizer.parameters
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
        uses = torch.tensor([float(p.grad is not None) for p in parameters]).to(self._device)
        process_group().add_up([*totals.values(), *gradients, uses])
        for parameter, gradient, count in zip(parameters, gradients, uses, strict=True):
            if parameter.grad is None and count:
                parameter.grad = gradient

    def _clipped_norm(self) -> Tensor:
        settings, parameters = self._config.train, self.optimizer.parameters
        gradients = [p.grad for p in parameters if p.grad is not None]
        if settings.clip_norm == "max":  # on a CPU, torch's own infinity norm is ten times slower
            extremes = [torch.stack(gradient.aminmax()) for gradient in gradients]
            norm = nn.utils.get_total_norm(extremes, math.inf)
        else:
            norm = nn.utils.get_total_norm(gradients)
        nn.utils.clip_grads_with_norm_(parameters, settings.clip or math.inf, norm)
        return norm
