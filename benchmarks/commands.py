"""`segment` and `track` beside release 0.1.0, with every side in a process of its own."""

import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import slotkit
from slotkit.images import find_images
from timing import Race

PHOTOS = 24
SERVER = """
import sys, tempfile, slotkit
verb, model, source = sys.argv[1:]
model = slotkit.load(model)
for _ in sys.stdin:
    with tempfile.TemporaryDirectory() as out:
        getattr(slotkit, verb)(source, out=out, model=model)
    print(flush=True)
"""
EXPORTED = """
import sys, numpy, onnxruntime
from PIL import Image
model, photo, out = sys.argv[1:]
photo, session = Image.open(photo).convert("RGB"), onnxruntime.InferenceSession(model)
side = session.get_inputs()[0].shape[1]
(labels,) = session.run(["labels"], {"pixels": numpy.asarray(photo.resize((side, side)))[None]})
Image.fromarray(labels[0]).resize(photo.size, Image.Resampling.NEAREST).save(out)
"""


def python(*words, release=None):
    """Start Python outside the checkout. `release` is the Python of another slotkit."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    arguments = [release or sys.executable, "-P", *map(str, words)]
    return subprocess.Popen(arguments, text=True, **pipes)


def command(*words, release=None):
    with tempfile.TemporaryDirectory() as out:
        assert python("-m", "slotkit", *words, "--out", out, release=release).wait() == 0


def served(verb, model, source, release=None):
    """A function that has a running process do the whole job once: reading, masks and files."""
    process = python("-c", SERVER, verb, model, source, release=release)

    def call():
        print(file=process.stdin, flush=True)
        assert process.stdout.readline()

    return call


def races(release, photos, frames, scratch):
    folders = {"segment": Path(scratch, "photos"), "track": Path(scratch, "frames")}
    for folder, source in zip(folders.values(), (photos, frames), strict=True):
        folder.mkdir()
        for photo in find_images(source)[:PHOTOS]:
            shutil.copy(photo, folder)
    photo, name = find_images(photos)[0], "`segment` of 0.1.0"
    one = partial(command, "segment", photo)
    released = {name: partial(one, release=release)}
    yield Race("One photo, from a cold start", 2, one, released)
    exported = slotkit.export("default", out=Path(scratch, "model.onnx"))

    def without_torch():
        assert python("-c", EXPORTED, exported, photo, Path(scratch, "labels.png")).wait() == 0

    yield Race("The same by the exported model, unrefined", None, without_torch, released)
    for verb, models in {
        "segment": ("default", "psa_distilled_fast"),
        "track": ("psa_video", "psa_video_fast"),
    }.items():
        folder = folders[verb]
        theirs, count = (
            served("segment", "voc_best_dinov2", folder, release),
            len(find_images(folder)),
        )
        for model in models:
            ours = served(verb, model, folder)
            yield Race(f"`{verb}` with `{model}`", 5, ours, {name: theirs}, count)
