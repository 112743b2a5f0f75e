"""CUDA gives the CPU's values, and a replayed step gives a plain one's."""

import copy
from pathlib import Path

import pytest
import torch

import slotkit
from helpers import read_log
from slotkit import layers, weights
from slotkit.training import stepper

KINDS = ("encoder", "prior", "grouper", "decoder")
TRAINED = [name for name in slotkit.available("recipe") if slotkit.read_config(name).train.steps]
pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"),
    pytest.mark.filterwarnings("ignore:.*collapsed"),
]


@pytest.fixture(autouse=True)
def exact(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)


def distance(ours, reference):
    return ((ours.cpu().float() - reference).norm() / reference.norm()).item()


def results(model, images):
    output = model(images)
    output.loss.backward()
    gradients = [p.grad.flatten() for p in model.parameters() if p.grad is not None]
    return output.loss, output.slots, output.grouping.masks, torch.cat(gradients)


@pytest.mark.parametrize(("kind", "name"), [(k, n) for k in KINDS for n in slotkit.available(k)])
def test_each_part_gives_the_cpus_values_and_gradients(kind, name, small):
    parts = {"encoder": small("dino"), "grouper": "psa_proj", "decoder": small("mlp")}
    slot_dim = None if name == "pixels" else 16
    model = slotkit.build(**parts | {kind: small(name)}, slot_dim=slot_dim, image_size=64).eval()
    images, on_cuda = (
        slotkit.testing.random_inputs(model.encoder, 4, 64),
        copy.deepcopy(model).cuda(),
    )
    expected = results(model, images)
    assert max(map(distance, results(on_cuda, images.cuda()), expected)) < 2e-3
    on_cuda.zero_grad()
    with torch.autocast("cuda", torch.bfloat16):
        loss, *rest = results(on_cuda, images.cuda())
    assert distance(loss, expected[0]) < 0.03
    assert all(values.isfinite().all() for values in rest)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("recipe", TRAINED)
def test_each_recipe_trains_alike_replayed_or_not_and_scores_as_on_the_cpu(
    recipe, precision, shrink, monkeypatch
):
    changes = {"train.steps": 8, "train.log_every": 1, "train.precision": precision}
    config = slotkit.read_config(recipe, shrink(recipe) | changes | {"eval.precision": "float32"})
    model = slotkit.train(config, out="replayed").model
    monkeypatch.setattr(stepper, "is_replayable", lambda _: False)
    slotkit.train(config, out="plain")
    replayed, plain = (
        [line["loss"] for line in read_log(Path(run)) if "loss" in line]
        for run in ("replayed", "plain")
    )
    assert replayed == pytest.approx(plain, rel=1e-3 if precision == "float32" else 3e-2)
    if config.data["name"] == "sprites" and config.model.prior["name"] == "farthest":
        return  # flat colours tie for the farthest token, and rounding breaks the ties
    on_cuda, on_cpu = slotkit.evaluate(model).scores, slotkit.evaluate(model.cpu()).scores
    for source, scores in on_cpu.items():
        assert on_cuda[source] == pytest.approx(scores, rel=1e-2, abs=0.02)


def test_a_replayed_run_resumes_as_an_unbroken_one(tiny, monkeypatch):
    tiny["train"] |= {"steps": 12, "checkpoint_every": 6}
    slotkit.train(tiny, out="unbroken")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(slotkit.Prior, "set_step", lambda _, step: 1 / (step - 7))
        slotkit.train(tiny, out="run")
    slotkit.train(tiny, out="run")
    saved = (weights.read(Path(run, "model.safetensors")) for run in ("run", "unbroken"))
    torch.testing.assert_close(*saved)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("causal", [False, True])
def test_attention_equals_the_cpus(dtype, causal):
    inputs = torch.randn(3, 2, 196, 4, 192)
    on_cuda = layers.attention(*inputs.to("cuda", dtype), causal=causal)
    error = distance(on_cuda, layers.attention(*inputs, causal=causal))
    assert error < (1e-4 if dtype == torch.float32 else 1e-2)
