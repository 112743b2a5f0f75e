"""Time each verb on a small and a large input, in Python and by the command line.

python benchmarks/verbs.py PHOTOS FRAMES
"""

import collections
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import slotkit
from commands import command, python
from slotkit._utils.devices import reuse_memory
from slotkit.images import find_images, open_photo
from timing import machine, race

HUGE, FULL_HD = (8660, 5774), (1920, 1080)


def report(title, count, **sides):
    times = race(*sides.values(), rounds=2)
    cells = (f"{name} {ms / count:,.0f}" for name, ms in zip(sides, times, strict=True))
    print(f"{title}, in ms each: {', '.join(cells)}", flush=True)


def once(title, work):
    began = time.perf_counter()
    work()
    print(f"{title}: {time.perf_counter() - began:.1f} s", flush=True)


def photos(paths, folder):
    model = slotkit.load("default")
    open_photo(paths[0]).resize(HUGE).save(huge := folder / "huge.jpg")
    for title, given in {"8 photos": paths[:8], "One photo": paths[:1], "50 MP": [huge]}.items():
        objects = partial(model.objects, given, zoom=0)
        report(title, len(given), segment=partial(model.segment, given), objects=objects)
    once("50 MP, objects with 20 zoomed views", partial(model.objects, huge, zoom=20))


def clips(paths):
    default, video = slotkit.load("default"), slotkit.load("psa_video")
    small = list(map(open_photo, paths[:8]))
    for title, frames in {"480p": small, "1080p": [x.resize(FULL_HD) for x in small]}.items():
        track = lambda frames=frames: collections.deque(video.track(frames), 0)  # noqa: E731
        report(f"8 frames of {title}", 8, segment=partial(default.segment, frames), track=track)


def steps(source, folder):
    """Whole short runs of the recipes with a trainable ViT, with SPOT's decoder, and on clips."""
    few = {"data": "folder", "data.root": source, "train.precision": "auto"}
    clip = {"data": "videos", "data.root": sys.argv[2], "train.batch_size": 2}
    for recipe, changes in {
        "voc_spot": few,
        "coco_ft_dinosaur": few | {"model.image_size": 224},
        "ytvis_videosaur": clip,
    }.items():
        changes = {"train.steps": 4, "train.batch_size": 8, "train.log_every": 1} | changes
        run = slotkit.train(recipe, out=folder / recipe, overrides=changes).folder
        seconds = [x["seconds"] for x in slotkit.runs.folder.Run(run).read_log() if "seconds" in x]
        print(f"A step of {recipe} on 8 images: {(seconds[-1] - seconds[0]) / 3:.2f} s", flush=True)


def by_command(frames, folder):
    once(f"slotkit track, {len(find_images(frames))} frames", partial(command, "track", frames))
    for words in (["export", "default", "--out", folder / "a.onnx"], ["probe", "sprites_demo"]):
        once(f"slotkit {words[0]} {words[1]}", python("-m", "slotkit", *words).communicate)


if __name__ == "__main__":
    reuse_memory()
    print(machine())
    source, frames = map(Path, sys.argv[1:])
    with tempfile.TemporaryDirectory() as scratch:
        photos(find_images(source), Path(scratch))
        clips(find_images(frames))
        steps(source, Path(scratch))
        by_command(frames, Path(scratch))
