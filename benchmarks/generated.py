"""Time the generated data sets, in random batches of 64: python benchmarks/generated.py"""

from functools import partial

import numpy as np

import slotkit
from timing import machine, race


def draw(dataset, random):
    dataset.inputs(random.integers(len(dataset), size=64).tolist(), [0] * 64)


if __name__ == "__main__":
    print(f"{machine()}\n")
    for recipe in ("pentomino_fgseg", "sprites_psa"):
        dataset = slotkit.open_dataset(recipe)
        (time,) = race(partial(draw, dataset, np.random.default_rng(0)), calls=50)
        print(f"{recipe}: {64_000 / time:,.0f} images a second")
