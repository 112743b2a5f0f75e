"""Time the additive decoders by the number of active slots: python benchmarks/relevance.py

Each decodes 16 images of 64 pixels from 5 slots, with its default options and no gradients.
"""

from functools import partial

import torch

import slotkit
from timing import DEVICE, machine, race

COUNTS = range(5, 0, -1)

if __name__ == "__main__":
    print(f"{machine()}; milliseconds\n")
    print("| Active slots |", *(f"{count} |" for count in COUNTS))
    print("|---|" + "--:|" * len(COUNTS))
    for name in ("mlp", "broadcast", "dense"):
        model = slotkit.build("psa", encoder="cnn", decoder=name, slot_dim=16, image_size=64)
        slots, ranks = torch.randn(16, 5, 16, device=DEVICE), torch.arange(5, device=DEVICE)
        actives = [(ranks < count).expand(16, 5) for count in COUNTS]
        with model.to(DEVICE).evaluating():
            times = race(*(partial(model.generate, slots, active) for active in actives))
        print(f"| `{name}` |", *(f"{time:.1f} |" for time in times), flush=True)
