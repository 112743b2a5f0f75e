"""Other projects' checkpoints as runs."""

import argparse
import functools
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch

import ft_dinosaur_inputs as ft
import slotkit
from helpers import snapshot
from slotkit import weights

RUN = Path("run")
STATE = {"start.mu": torch.arange(5.0), "start.sigma": torch.ones(5), "spare.weight": torch.ones(2)}


@pytest.fixture(autouse=True)
def toy_converter(isolated):
    @slotkit.register("converter", "toy")
    def convert(checkpoint):
        checkpoint.enter("start.mu")
        checkpoint.drop("spare")
        model = {"encoder": "pixels", "grouper": "kmeans", "decoder": "none", "image_size": 8}
        model["slot_dim"] = checkpoint.shape("start.mu")[0]
        return {"model": model}, checkpoint.move(
            {"start.mu": "prior.mean", "start.sigma": "prior.log_std"}
        )


def test_ft_dinosaur_gives_what_its_authors_code_gives(monkeypatch):
    """The numbers are those of rw-ocrl/ftdinosaur-inference, on the same weights and noise."""
    monkeypatch.setattr(timm, "create_model", functools.partial(timm.create_model, **ft.VIT))
    torch.save(ft.checkpoint(), "theirs.pth")
    safetensors.torch.save_file(ft.frozen_vit(), "vit.safetensors")
    changes = ["model.encoder.weights=vit.safetensors"]
    slotkit.convert("ft_dinosaur", "theirs.pth", out=RUN, overrides=changes)
    model = slotkit.load(RUN)
    model.prior.noise = lambda *_: ft.NOISE
    output = model(ft.PHOTOS)
    ours = {name: masks.flatten(2) for name, masks in output.masks.items()}
    ours |= {"loss": output.loss, "slots": output.slots}
    ours["reconstruction"] = output.decoding.reconstruction.flatten(2).mT
    expected = weights.read(Path(__file__).with_name("stored") / "ft_dinosaur.safetensors")
    torch.testing.assert_close(ours, expected, rtol=0, atol=1e-4)


def write_as_trainers_do(path):
    state = {f"module.{name}": values.half() for name, values in STATE.items()}
    beside = {"best": np.float64(0.5), "curve": np.ones(3), "args": argparse.Namespace(out=Path())}
    torch.save({"model": state, "optimizer": {"state": {0: [torch.ones(1)]}}, **beside}, path)


@pytest.mark.parametrize(
    "write", [write_as_trainers_do, functools.partial(safetensors.torch.save_file, STATE)]
)
def test_a_checkpoint_becomes_a_run_that_says_where_it_came_from(write, cli):
    write("theirs.pt")
    assert cli("convert", "toy", "theirs.pt", "--out", RUN, "model.num_slots=3")[0] == 0
    model = slotkit.load(RUN)
    assert model.prior.mean.tolist() == [0, 1, 2, 3, 4] and model.config.model.num_slots == 3
    assert "converted from theirs" in (RUN / "README.md").read_text()
    model.prior.mean.data += 1
    model.save(RUN)
    assert "converted" not in (RUN / "README.md").read_text()


class Touches:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


def test_nothing_in_a_checkpoint_is_run():
    torch.save(STATE | {"hook": Touches(open, ("ran", "w"))}, "passed_over.pt")
    slotkit.convert("toy", "passed_over.pt", out=RUN)
    for is_zip, reason in {True: "mkdir", False: "before PyTorch 1.6"}.items():
        content = STATE | {"hook": Touches(os.mkdir, ("ran",))}
        torch.save(content, "refused.pt", _use_new_zipfile_serialization=is_zip)
        with pytest.raises(slotkit.SlotkitError, match=rf"as plain weights \(.*{reason}"):
            slotkit.convert("toy", "refused.pt", out="other")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (None, "no file at"),
        (b"<html>Not found</html>", "Cannot read"),
        (torch.nn.Linear(1, 1), r"no tensor start\.mu"),
        ({"start.mu": torch.ones(5)}, r"no tensor start\.sigma"),
        (STATE | {"spare_too.weight": torch.ones(1)}, r"no place for 1 .* spare_too\.weight"),
        ({"model": STATE, "ema": STATE}, "several models: model, ema"),
        (STATE | {"start.sigma": torch.ones(4)}, r"prior\.log_std is \(4,\)"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_and_leaves_no_run(content, reason):
    if isinstance(content, bytes):
        Path("theirs.pt").write_bytes(content)
    elif content is not None:
        torch.save(content, "theirs.pt")
    with pytest.raises(slotkit.SlotkitError, match=reason):
        slotkit.convert("toy", "theirs.pt", out=RUN)
    assert not RUN.exists()


def test_a_run_is_never_replaced():
    torch.save(STATE, "theirs.pt")
    slotkit.convert("toy", "theirs.pt", out=RUN)
    before = snapshot(RUN)
    torch.save(STATE | {"start.mu": torch.ones(5)}, "theirs.pt")
    with pytest.raises(slotkit.SlotkitError, match="already holds weights"):
        slotkit.convert("toy", "theirs.pt", out=RUN)
    assert snapshot(RUN) == before
