"""The Muon optimiser (Jordan et al. 2024), which orthogonalises the momentum of each matrix."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)


class Muon(torch.optim.Optimizer):
    """`torch.optim.Muon`'s update, for matrices of one shape at once and in a chosen precision.

    torch's own version always iterates in bfloat16, which is very slow on CPUs that lack it.
    """

    def __init__(self, groups: list[dict[str, Any]], weight_decay: float, dtype: torch.dtype):
        super().__init__(groups, {"weight_decay": weight_decay})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for matrix in group["params"]:
                if matrix.grad is not None:
                    by_shape[matrix.flatten(1).shape].append(matrix)
            for (rows, columns), matrices in by_shape.items():
                directions = torch.stack([self._nesterov_direction(matrix) for matrix in matrices])
                updates = _orthogonalised(directions.to(self._dtype))
                updates = updates.to(directions) * (group["lr"] * max(1, rows / columns) ** 0.5)
                for matrix, update in zip(matrices, updates, strict=True):
                    if group["weight_decay"]:
                        matrix.mul_(1 - group["lr"] * group["weight_decay"])
                    matrix.sub_(update.view(matrix.shape))

    def _nesterov_direction(self, matrix: Any) -> Tensor:
        state = self.state[matrix]
        if not state:
            state["momentum"] = torch.zeros_like(matrix)
        momentum = state["momentum"].lerp_(matrix.grad, 1 - _MOMENTUM)
        return matrix.grad.lerp(momentum, _MOMENTUM).flatten(1)


def _orthogonalised(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT.contiguous()).mT
    a, b, c = _NEWTON_SCHULZ
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=a)
    return matrices
