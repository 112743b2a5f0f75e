"""Runs the docs' commands as a reader would type them, on small data and shrunken recipes."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import archives
import clip_files
import slotkit
from slotkit.config import merging
from slotkit.model import seeded_model
from slotkit.registry import Entry, installed, is_recipe

ROOT = Path(__file__).parents[1]
ARCHIVES = {
    "dsprites.npz": "dsprites",
    "3dshapes.h5": "shapes3d",
    "clevr_with_masks_train.tfrecords": "clevr",
}
SMALLER = {
    "train.steps=14000": "train.steps=2",
    "train.steps=200": "train.steps=2",
    "eval.images=300": "eval.images=20",
    "vit_small_patch16_224.dino": "test_vit",
    "model.encoder.model=vit_base_patch14_dinov2.lvd142m": "model.encoder.model=test_vit",
}
MORE = {"probe": ["--images", "200"], "sample": ["--count", "2"]}
MORE["distil"] = ["--rounds", "2", "train.steps=2"]


class Reader:
    def __init__(self, shrink, voc, cli, monkeypatch):
        self._cli, self._monkeypatch, self._voc = cli, monkeypatch, voc
        self._shrink, self._locate = shrink, merging._locate
        self._weights = shrink("voc_kmeans")["model.encoder.weights"]
        self._small = functools.cache(self._shrunk)
        monkeypatch.setattr(merging, "_locate", self._locate_small)

        load = Entry.load
        monkeypatch.setattr(Entry, "load", lambda x: self._run(x) if x.kind == "run" else load(x))

        shutil.copytree(voc.parent, "VOCdevkit")
        shutil.copytree(voc / "JPEGImages", "holiday")
        shutil.copy(voc / "JPEGImages/val_0.jpg", "photo.jpg")
        archives.write_coco(Path("coco"), voc)
        for name, folder in {"davis": "DAVIS", "movi": "movi_c", "ytvis": "ytvis"}.items():
            clip_files.WRITERS[name](Path(folder))
        Path("videos").mkdir()
        for video in ("clip.mp4", "videos/walk.mp4"):
            clip_files.write_video(video, clip_files.COLOURS[clip_files.sliding(8)])
        for folder in ("docs", "examples"):
            Path(folder).symlink_to(ROOT / folder)
        for folder, source in {"images": "JPEGImages", "masks": "SegmentationObject"}.items():
            shutil.copytree(voc / source, f"mine/val/{folder}", ignore=shutil.ignore_patterns("t*"))
        shutil.copytree(voc / "JPEGImages", "mine/train/images")

    def _run(self, entry):
        """An untrained, shrunken model in place of the weights that ship."""
        config = slotkit.read_config(entry.name, ["data=voc"])
        seeded_model(config).save(folder := Path(f"{entry.name}.small"))
        return folder

    def _locate_small(self, source, folder):
        return self._small(source) if is_recipe(source) else self._locate(source, folder)

    def _shrunk(self, recipe):
        with self._monkeypatch.context() as patch:
            patch.setattr(merging, "_locate", self._locate)
            changes = self._shrink(recipe) | {"eval.images": 40, "eval.mask_size": 32}
            changes.pop("data.root", None)
            path = Path(f"{recipe}.small.toml").resolve()
            path.write_text(slotkit.read_config(recipe, changes).to_toml())
        return path

    def run(self, words):
        for name in ARCHIVES.keys() & words:
            archives.WRITERS[ARCHIVES[name]][1](Path(name))
        match words:
            case ["slotkit", verb, *rest]:
                rest = [SMALLER.get(word, word) for word in rest] + MORE.get(verb, [])
                status, _, errors = self._cli(
                    verb, *rest, *["--weights", self._weights] * (verb == "fid")
                )
                assert status == 0, errors
            case ["torchrun", *rest]:
                rest = [self._small(word) if is_recipe(word) else word for word in rest]
                command = [sys.executable, "-m", "torch.distributed.run", *rest]
                subprocess.run(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, check=True)
            case ["pip", "install", *_, path] if path.startswith("./examples/"):
                self._monkeypatch.syspath_prepend(ROOT / path)  # the wheel's test installs one
                __import__(Path(path).name).slotkit_register(installed())
            case ["python", script, *_]:  # tests are never timed
                compile((ROOT / script).read_text("utf-8"), script, "exec")
            case _:  # CI itself installs the project, and runs the README's test command
                assert "install" in words, words
                if "slotkit" in words:  # a command that follows the install on the same line
                    self.run(words[words.index("slotkit") :])
