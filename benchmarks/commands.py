"""`segment` and `track` beside release 0.1.0, with every side in a process of its own."""

import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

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
    one, name = partial(command, "segment", find_images(photos)[0]), "`segment` of 0.1.0"
    yield Race("One photo, from a cold start", 2, one, {name: partial(one, release=release)})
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
