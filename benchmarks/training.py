"""Time a training step of the papers' VOC models beside the plain ones.

    python benchmarks/training.py [BATCH_SIZE] [KEY=VALUE ...]

The ViT's weights and the images are random, which changes no time and needs no download. The plain
model runs its encoder at every step, as the papers' code does; slotkit reads cached tokens.
"""

import itertools
import os
import sys
import tempfile
from pathlib import Path

import safetensors.torch
import timm
import torch

import slotkit
from plain import plain_step
from slotkit.cache import Feeder
from slotkit.hardware import choose_precision, spare_memory
from slotkit.training.objective import Objective
from slotkit.training.stepper import Stepper
from timing import DEVICE, machine, race


class Noise(slotkit.Dataset):
    def __init__(self, count):
        self.ids = list(map(str, range(count)))
        self.images = torch.randint(256, (count, 3, 224, 224), dtype=torch.uint8)

    def inputs(self, indices, views):
        return self.images[list(indices)]


def slotkit_step(config, dataset, precision):
    objective = Objective(slotkit.Model(config)).to(DEVICE)
    room = spare_memory(DEVICE)
    feeder = Feeder(dataset, objective.stages(), precision, DEVICE, keep=True, room=room)
    crops = [(index, 0) for index in range(len(dataset))]
    feeder.fill(crops)
    stepper, steps, batches = Stepper(objective, precision), itertools.count(), [feeder(crops)]

    def step():
        losses, _ = stepper.backward(next(steps), batches.pop())
        batches.append(feeder(crops))
        losses["loss"].item()
        stepper.update()

    return step


def main(folder, batch_size=None, *overrides):
    os.environ["SLOTKIT_CACHE"], weights = folder, Path(folder, "vit.safetensors")
    safetensors.torch.save_file(
        timm.create_model("vit_base_patch16_224.dino").state_dict(), weights
    )
    dataset = Noise(int(batch_size or (8 if DEVICE.type == "cpu" else 64)))
    images, best = (dataset.images / 255).to(DEVICE), choose_precision("auto", DEVICE)
    precisions = sorted({"float32", best}, reverse=True)
    print(f"{machine()}, batches of {len(dataset)}; images a second\n")
    print(f"| Model | slotkit, {best} |", *(f"Plain, {precision} |" for precision in precisions))
    print("|---|--:|" + "--:|" * len(precisions))
    for (recipe, grouper), decoder in itertools.product(
        {"voc_dinosaur": "sa", "voc_psa": "psa_proj"}.items(), ("transformer", "mlp")
    ):
        changes = [f"model.decoder={decoder}", f"model.encoder.weights={weights}", *overrides]
        ours, *theirs = race(
            slotkit_step(slotkit.read_config(recipe, changes), dataset, best),
            *(plain_step(grouper, decoder, images, precision) for precision in precisions),
            rounds=3,
        )
        cells = [f"{1000 * len(dataset) / time:,.1f} ({time / ours:.1f}×) |" for time in theirs]
        print(
            f"| `{recipe}`, `{decoder}` | {1000 * len(dataset) / ours:,.1f} |", *cells, flush=True
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch, *sys.argv[1:])
