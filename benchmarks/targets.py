"""Measure the speed targets, each beside its baseline, and print the rows of the docs' table."""

import argparse
import os
import tempfile
from functools import cache, partial
from pathlib import Path

import torch

import commands
import groupers
import slotkit
import training
import vit
from timing import DEVICE, machine, race, reuse_all_memory


def figure(value):
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}" if value < 1 else f"{value:.1f}"


def row(one, rounds):
    sides = [one.ours, *one.baselines.values()]
    if one.operations:
        sides.append(large_product(one.precision))
    ours, *others = race(*sides, rounds=rounds)
    theirs, name = min(zip(others, one.baselines, strict=False))
    work, ratio = one.work, f"{theirs / ours:.{1 if theirs > 3 * ours else 2}f}×"
    if one.operations:
        work += f": {one.operations / ours / (2 * 2048**3 / others[-1]):.0%} of the product rate"
    if one.target and theirs >= one.target * ours:
        ratio = f"**{ratio}**"
    times = (figure(time / one.items) for time in (ours, theirs))
    return f"| {' | '.join([work, name, *times, ratio, f'{one.target}×' if one.target else ''])} |"


@cache
def large_product(precision):
    matrix = torch.randn(2048, 2048, device=DEVICE, dtype=getattr(torch, precision))
    return partial(torch.mm, matrix, matrix)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sections", nargs="+", help="groupers, scores, vit, steps, loading, commands"
    )
    parser.add_argument("--photos", type=Path, help="a folder of JPEG photos")
    parser.add_argument("--frames", type=Path, help="a folder of one clip's frames")
    parser.add_argument("--spot", help="a checkout of gkakogeorgiou/spot")
    parser.add_argument(
        "--release", type=Path, help="the Python of an environment with slotkit 0.1.0"
    )
    given = parser.parse_args()
    photos = partial(
        slotkit.open_dataset, "voc_spot", None, {"data": "folder", "data.root": given.photos}
    )
    torch.manual_seed(0)
    reuse_all_memory()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SLOTKIT_CACHE"] = scratch
        folders = (given.release, given.photos, given.frames)
        sections = {  # with the number of rounds
            "groupers": (groupers.races, 3),
            "scores": (groupers.scoring_races, 3),
            "vit": (vit.races, 7),
            "steps": (lambda: training.step_races(photos(), given.spot), 3),
            "loading": (lambda: training.loading_races(photos()), 5),
            "commands": (lambda: commands.races(*(x.absolute() for x in folders), scratch), 2),
        }
        for races, rounds in map(sections.__getitem__, given.sections):
            for one in races():
                print(row(one, rounds), flush=True)


if __name__ == "__main__":
    main()
