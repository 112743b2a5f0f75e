"""Time each verb on a small and a large input, in Python and by the command line.

python benchmarks/verbs.py PHOTOS FRAMES [SECTION ...]

The sections are photos, clips, steps and commands.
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
from slotkit.runs.folder import Run
from timing import machine, race

HUGE, FULL_HD = (8660, 5774), (1920, 1080)
STEPS = 4


def report(title, count, **sides):
    times = race(*sides.values(), rounds=2)
    cells = (f"{name} {ms / count:,.0f}" for name, ms in zip(sides, times, strict=True))
    print(f"{title}, in ms each: {', '.join(cells)}", flush=True)


def once(title, work):
    began = time.perf_counter()
    work()
    print(f"{title}: {time.perf_counter() - began:.1f} s", flush=True)


def photos(source, frames, scratch):
    paths = find_images(source)
    model, fast = slotkit.load("default"), slotkit.load("psa_distilled_fast")
    open_photo(paths[0]).resize(HUGE).save(huge := scratch / "huge.jpg")
    for title, given in {"8 photos": paths[:8], "One photo": paths[:1], "50 MP": [huge]}.items():
        sides = {"segment": model.segment, "objects": partial(model.objects, zoom=0)}
        sides["fast"] = fast.segment
        report(title, len(given), **{name: partial(side, given) for name, side in sides.items()})
    once("50 MP, objects with 20 zoomed views", partial(model.objects, huge, zoom=20))


def clips(source, frames, scratch):
    default, video, fast = map(slotkit.load, ("default", "psa_video", "psa_video_fast"))
    small = list(map(open_photo, find_images(frames)[:8]))

    def track(model, clip):
        return lambda: collections.deque(model.track(clip), 0)

    for title, clip in {"480p": small, "1080p": [x.resize(FULL_HD) for x in small]}.items():
        sides = {"track": track(video, clip), "fast": track(fast, clip)}
        report(f"8 frames of {title}", 8, segment=partial(default.segment, clip), **sides)


def steps(source, frames, scratch):
    """Short runs on fresh crops, with SPOT's decoder, with a ViT that trains, and on clips."""
    stills = {"data": "folder", "data.root": source}
    for number, (recipe, changes) in enumerate(
        [
            ("voc_spot", stills),
            ("voc_spot", stills | {"model.encoder.train_blocks": 4}),
            ("coco_ft_dinosaur", stills),
            ("ytvis_videosaur", {"data": "videos", "data.root": frames, "train.batch_size": 2}),
        ]
    ):
        short = {"train.steps": STEPS, "train.batch_size": 8, "train.log_every": 1}
        overrides = short | {"train.precision": "auto"} | changes
        run = slotkit.train(recipe, out=scratch / str(number), overrides=overrides)
        seconds = [x["seconds"] for x in Run(run.folder).read_log() if "seconds" in x]
        # The last step reads no next batch, and the first one warms up.
        step, trained = seconds[-2] - seconds[-3], run.model.config.model.encoder["train_blocks"]
        print(f"A step of {recipe} on 8 images, {trained} blocks trained: {step:.1f} s", flush=True)


def commands(source, frames, scratch):
    def run(*words):
        assert python("-m", "slotkit", *words).wait() == 0

    fast = ("--model", "psa_distilled_fast")
    for title, work in {
        f"segment, fast, {len(find_images(source))} photos": partial(
            command, "segment", source, *fast
        ),
        "the same with --coco": partial(
            command, "segment", source, *fast, "--coco", scratch / "a.json"
        ),
        f"track, {len(find_images(frames))} frames": partial(command, "track", frames),
        "export default": partial(run, "export", "default", "--out", scratch / "a.onnx"),
        "probe, 500 scenes": partial(run, "probe", "sprites_demo", "data.scenes=500"),
        "probe, 10,000 and 5,000 scenes": partial(run, "probe", "sprites_demo"),
    }.items():
        once(title, work)


if __name__ == "__main__":
    reuse_memory()
    print(machine())
    sections = {section.__name__: section for section in (photos, clips, steps, commands)}
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[3:] or sections:
            sections[name](*map(Path, (*sys.argv[1:3], scratch)))
