"""Pairing each true object with a slot by their masks, for probes of single objects."""

from collections import defaultdict

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torchvision.ops import masks_to_boxes

from slotkit._utils.errors import SlotkitError
from slotkit.data.dataset import Dataset
from slotkit.inference import LoadedModel
from slotkit.metrics import VOID, Overlaps, to_labels

FROM_MASKS = ("class", "box")
"""Factors that any data set with true masks has."""

_SIDE = 128


def object_slots(
    loaded: LoadedModel, dataset: Dataset, rows: np.ndarray, factors: list[str]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The slot of each matched object, `objects S`, and the objects' factors.

    Slots and objects are matched one to one, for the greatest total IoU. An object that is left
    over, or that its slot does not touch, is left out.
    """
    slots, columns = [], defaultdict(list)
    for chunk, batch in loaded.batches(dataset, rows.tolist(), "Matching slots"):
        with loaded.model.evaluating():
            output = loaded.model(batch.inputs, precomputed=batch.for_model)
        truth, masks = dataset.truth(chunk, _SIDE), next(iter(output.masks.values()), None)
        if truth.instances is None or masks is None:
            raise SlotkitError("A probe of objects needs true instances, and a model with masks.")
        if "class" in factors and (truth.classes is None or truth.classes.ndim != 3):
            raise SlotkitError(
                "This data set has no masks of classes, so it has no class to probe."
            )
        predicted = to_labels(masks, truth.instances.shape[1:]).cpu()
        for row, index in enumerate(chunk):
            for label, slot in _pairs(truth.instances[row], predicted[row], masks.shape[1]):
                inside = truth.instances[row] == label
                slots.append(output.slots[row, slot].cpu())
                for name in factors:
                    if name in dataset.factors:  # the objects are labelled in their order there
                        value = dataset.factors[name][index, label - 1]
                    elif name == "box":
                        corners = masks_to_boxes(inside[None])[0].numpy()
                        value = (corners + np.array([0, 0, 1, 1])) / _SIDE
                    else:
                        value = str(int(truth.classes[row][inside].mode().values))  # type: ignore[index]
                    columns[name].append(value)
    if not slots:
        raise SlotkitError("No slot overlaps a true object, so there is nothing to probe.")
    return torch.stack(slots).double().numpy(), {name: np.array(x) for name, x in columns.items()}


def _pairs(instances: torch.Tensor, predicted: torch.Tensor, count: int) -> list[tuple[int, int]]:
    """Each matched object's label and slot. The ground, whose label is `count`, is no slot."""
    labels = [label for label in instances.unique().tolist() if label not in (0, VOID)]
    slots = [slot for slot in predicted.unique().tolist() if slot < count]
    ious = Overlaps.count(predicted.numpy(), instances.numpy()).ious[:, : len(slots)]
    matched = zip(*linear_sum_assignment(ious, maximize=True), strict=True)
    return [(labels[one], slots[slot]) for one, slot in matched if ious[one, slot] > 0]
