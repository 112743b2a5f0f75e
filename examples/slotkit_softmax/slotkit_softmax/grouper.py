from torch import Tensor, nn

import slotkit
from slotkit.options import Count, Positive


class Softmax(slotkit.Grouper):
    """Soft k-means on a learned projection of the tokens."""

    def __init__(
        self, *, feature_dim: int, slot_dim: int, iterations: Count = 3, temperature: Positive = 1.0
    ) -> None:
        super().__init__()
        self.iterations, self.temperature = iterations, temperature
        self.project = nn.Linear(feature_dim, slot_dim)
        nn.init.eye_(self.project.weight)

    def forward(self, features: slotkit.Features, slots: Tensor) -> slotkit.Grouping:
        points = self.project(features.tokens)  # B N S
        for _ in range(self.iterations):
            closeness = slots @ points.mT - slots.square().sum(dim=-1, keepdim=True) / 2  # B K N
            masks = (closeness / self.temperature).softmax(dim=1)
            slots = masks @ points / (masks.sum(dim=-1, keepdim=True) + 1e-4)
        return slotkit.Grouping(slots=slots, masks=masks.unflatten(-1, features.grid))
