import gc
import os
from pathlib import Path

import attrs
import hypothesis
import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image

import archives
import clip_files
import slotkit
from helpers import BY_COLOUR
from slotkit.cli import main
from slotkit.pictures import palette_image
from slotkit.registry import installed
from slotkit_diffusion.calibration import calibrate

if "PYTEST_XDIST_WORKER" in os.environ:  # each has a core
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
gc.set_threshold(100_000)  # as the command does, since scanning torch's objects is slow

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=30, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """A seed, an empty cache, a working folder and a registry for each test alone."""
    torch.manual_seed(0)
    monkeypatch.setenv("SLOTKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(installed(), "entries", list(installed().entries))


@pytest.fixture(scope="session")
def random_vit(tmp_path_factory):
    """Makes the spec of a `dino` encoder whose weights are random, and in a local file."""

    def make(model):
        path = tmp_path_factory.mktemp("weights") / "model.safetensors"
        with torch.random.fork_rng():
            torch.manual_seed(0)
            safetensors.torch.save_file(timm.create_model(model).state_dict(), path)
        return {"name": "dino", "model": model, "weights": str(path)}

    return make


@pytest.fixture(scope="session")
def tiny_dino(random_vit):
    return random_vit("test_vit")


@pytest.fixture(scope="session")
def real_voc():
    if "SLOTKIT_TEST_DATA" not in os.environ:
        pytest.skip("SLOTKIT_TEST_DATA does not name a folder with the VOC sample")
    return Path(os.environ["SLOTKIT_TEST_DATA"], "VOCdevkit")


@pytest.fixture
def voc(tmp_path):
    """Rectangles in Pascal VOC's layout: 7 images to train on, 3 to tune on and 5 to score."""
    root = tmp_path / "download" / "VOCdevkit" / "VOC2012"
    for folder in (
        "JPEGImages",
        "SegmentationObject",
        "SegmentationClass",
        "ImageSets/Segmentation",
    ):
        (root / folder).mkdir(parents=True)
    random = np.random.default_rng(0)
    for split, count in {"trainaug": 7, "train": 3, "val": 5}.items():
        ids = [f"{split}_{number}" for number in range(count)]
        (root / "ImageSets/Segmentation" / f"{split}.txt").write_text("\n".join(ids) + "\n")
        for name in ids:
            labels = np.zeros((48, 72), np.uint8)
            for label in (1, 2):
                top, left = random.integers(0, 28), random.integers(12, 40)
                labels[top : top + 20, left : left + 20] = label
            photo = random.integers(0, 200, (3, 3))[labels] + random.integers(0, 50, (48, 72, 3))
            Image.fromarray(photo.astype(np.uint8)).save(root / "JPEGImages" / f"{name}.jpg")
            labels[:, 36] = 255
            if split != "trainaug":
                classes = np.where(labels == 2, 1, labels)
                palette_image(labels).save(root / "SegmentationObject" / f"{name}.png")
                palette_image(classes).save(root / "SegmentationClass" / f"{name}.png")
    return root


@pytest.fixture
def tiny(tiny_dino, voc):
    """A config that takes every path of the trainer in a moment: cache, noise, both optimisers."""
    return {
        "model": {
            "encoder": tiny_dino | {"components": 16},
            "grouper": "psa_proj",
            "decoder": {"name": "transformer", "layers": 1, "dropout": 0.1},
            "num_slots": 4,
            "slot_dim": 16,
            "image_size": 64,
        },
        "data": {"name": "voc", "root": str(voc)},
        "train": {
            **{"steps": 6, "batch_size": 3, "views": 2, "optimizer": "muon", "warmup": 2},
            **{"decay": "linear", "log_every": 1, "checkpoint_every": 3},
        },
        "eval": {"mask_size": 48},
    }


@pytest.fixture
def small(tiny_dino):
    """The spec of a part, with a small backbone where it needs one."""
    specs = {"dino": tiny_dino, "mlp": {"name": "mlp", "hidden_dim": 16}}
    specs |= {n: {"name": n, "channels": 8} for n in ("cnn", "broadcast", "conv", "mirror")}
    specs["diffused"] = {"name": "diffused", "inner": specs["cnn"]}
    specs["monet"] = {"name": "monet", "channels": 4, "levels": 2}
    specs["dvae"] = {"name": "dvae", "codes": 8, "channels": 8}
    specs["mixer"] = {"name": "mixer", "hidden_dim": 16, "layers": 1, "heads": 1}
    specs["window"] = {"name": "window", "hidden_dim": 16, "cells": 4}
    specs["points"] = {"name": "points", "points": 20}
    specs["transformer"] = {"name": "transformer", "width": 16, "layers": 1}
    return lambda name: specs.get(name, name)


@pytest.fixture
def by_colour():
    """A model whose right answer on a drawing is known."""
    Path("by_colour.toml").write_text(BY_COLOUR)
    return "by_colour.toml"


@pytest.fixture
def by_colour_alone(by_colour):
    """The same with four slots and no positions, so that spare slots do not split a region."""

    @slotkit.register("after_encoder", "placeless")
    class Placeless(slotkit.FeatureStage):
        def forward(self, features, precomputed):
            return attrs.evolve(features, tokens=features.tokens * torch.tensor([1, 1, 1, 0, 0]))

    changes = ["model.after_encoder=placeless", "model.num_slots=4", "model.image_size=60"]
    Path(by_colour).write_text(slotkit.read_config(by_colour, changes).to_toml())
    return by_colour


@pytest.fixture
def cli(capsys):
    """Runs the command line, and gives its exit status, standard output and standard error."""

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def tiny_calibration(tiny_dino, tmp_path_factory):
    """The file with the means and the projection of the small backbone."""
    folder = tmp_path_factory.mktemp("calibration")
    Image.radial_gradient("L").save(folder / "photo.png")
    changes = [f"model.encoder.{key}={value}" for key, value in tiny_dino.items()]
    calibrate("voc_best", *changes, data=folder, out=folder / "out", width=8)
    return folder / "out/calibration.safetensors"


@pytest.fixture
def training_free(tiny_dino, tiny_calibration, tmp_path):
    """`psa_training_free` on a small backbone, as a config file."""
    changes = {"model.encoder": tiny_dino | {"means": tiny_calibration}, "model.image_size": 64}
    path = tmp_path / "training_free.toml"
    path.write_text(slotkit.read_config("psa_training_free", changes).to_toml())
    return str(path)


@pytest.fixture
def shrink(tiny_dino, tiny_calibration, training_free, voc, tmp_path):
    """Gives the overrides that run a recipe in a moment, and with no download."""

    def overrides(recipe):
        config = slotkit.read_config(recipe)
        changes = {"train.steps": min(2, config.train.steps), "train.batch_size": 2}
        if config.data["name"] == "voc":
            changes["data.root"] = str(voc)
        if config.data["name"] == "folder":
            changes["data.root"] = str(voc / "JPEGImages")
        if config.data["name"] == "coco":
            changes["data.root"] = str(archives.write_coco(tmp_path / "coco", voc))
        if config.data["name"] == "sprites":
            changes["data.scenes"] = 100
        if config.data["name"] in ("sprites", *archives.MULTI_OBJECT):
            changes["model.image_size"] = 32
        if config.data["name"] in archives.WRITERS:
            name, write = archives.WRITERS[config.data["name"]]
            write(tmp_path / name)
            changes["data.root"] = str(tmp_path / name)
        if (name := config.data["name"]) in clip_files.WRITERS:
            changes["data.root"] = str(clip_files.WRITERS[name](tmp_path / name))
            changes |= {"data.val_clips": 2} if name == "ytvis" else {}
        if config.data["name"] == "moving_sprites":
            changes |= {"data.scenes": 4, "data.frames": 4, "model.image_size": 32}
        if config.train.frames > 1:
            changes |= {"train.frames": 2, "model.num_slots": 5}
            changes |= {"model.image_size": 32, "eval.mask_size": 32}
        key, encoder = "model.encoder", config.model.encoder
        if encoder["name"] == "dino":
            changes |= {f"{key}.{option}": tiny_dino[option] for option in ("model", "weights")}
            changes |= {f"{key}.means": str(tiny_calibration), "model.image_size": 64}
        if encoder.get("projection"):
            changes[f"{key}.projection"] = str(tiny_calibration)
        if encoder.get("components"):
            changes[f"{key}.components"] = 16
        if "embedding" in (config.model.after_encoder or {}):
            changes |= {f"{key}.layers": [{"block": 4}, {"block": 6}], "train.start_from": None}
            changes |= {"model.after_encoder.embedding.blocks": 1, "finder.slots": 4}
            changes |= {"model.after_grouper.merge.spare": 1, "model.grouper.eval_iterations": 2}
        if config.train.augmentation:
            changes |= {"train.augmentation.teacher": training_free, "train.augmentation.size": 32}
        if "guidance" in (config.train.losses or {}):
            changes["train.losses.guidance.teacher"] = training_free
        if (config.model.decoder or {}).get("style") == "spot":
            changes["model.decoder.heads"] = 4  # six do not divide the small backbone's width
        if recipe.endswith("_stage2"):
            first = recipe.removesuffix("_stage2")
            slotkit.Model(slotkit.read_config(first, overrides(first))).save(tmp_path / "teacher")
            changes["train.losses.guidance.teacher"] = str(tmp_path / "teacher")
        return changes | {"eval.images": 4}

    return overrides
