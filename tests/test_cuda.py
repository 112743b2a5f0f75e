"""CUDA gives the CPU's values, and a replayed step gives a plain one's."""

import copy

import pytest
import torch

import slotkit
from helpers import assert_same_weights, features_of, losses
from slotkit import layers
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
    assert max(map(distance, results(on_cuda, images.cuda()), expected, strict=True)) < 2e-3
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
    tolerance = 1e-3 if precision == "float32" else 3e-2
    assert losses("replayed") == pytest.approx(losses("plain"), rel=tolerance)
    copied = copy.deepcopy(model).cpu()
    on_cuda, on_cpu = slotkit.evaluate(model).scores, slotkit.evaluate(copied).scores
    if config.data["name"] == "sprites" and config.model.grouper["name"] == "psa_proj":
        # After so few steps PSA's slots are nearly equal, and so are the decoder's masks. Rounding
        # then picks each pixel's label, so those masks are compared before any is picked.
        images = slotkit.open_dataset(config, "val").inputs(range(4), [0] * 4)
        images = slotkit.images.as_floats(images)
        torch.testing.assert_close(
            model(images.cuda()).masks, copied(images).masks, atol=1e-3, rtol=0, check_device=False
        )
        on_cpu.pop("decoder", None)
    for source, scores in on_cpu.items():
        assert on_cuda[source] == pytest.approx(scores, rel=1e-2, abs=0.02)


@pytest.mark.parametrize("grouper", ["sa", "psa_proj"])
def test_a_step_that_is_compiled_and_replayed_trains_as_a_plain_one(grouper, tiny, monkeypatch):
    """Long runs on fresh crops take this path by default."""
    monkeypatch.setattr("torch._inductor.config.fallback_random", True)  # to draw the same noise
    tiny["model"]["grouper"] = grouper
    tiny["train"] |= {"steps": 10, "views": 0, "precision": "float32"}
    torch._dynamo.utils.counters.clear()
    slotkit.train(tiny, out="fast", overrides=["train.compile=true"])
    assert torch._dynamo.utils.counters["inductor"]
    monkeypatch.setattr(stepper, "is_replayable", lambda _: False)
    slotkit.train(tiny, out="plain")
    assert losses("fast") == pytest.approx(losses("plain"), rel=1e-3)


@pytest.mark.parametrize("grouper", ["sa", "psa_proj"])
def test_a_grouper_gives_the_cpus_gradients_for_thousands_of_tokens(grouper):
    on_cpu = slotkit.build(grouper, encoder="cnn", slot_dim=16, image_size=64).grouper
    tokens, start = torch.randn(2, 4096, 16), torch.randn(2, 5, 16)

    def results(part, *given):
        tokens, start = (values.clone().requires_grad_() for values in given)
        slots = part(features_of(tokens), start).slots
        return slots, *torch.autograd.grad(slots.square().sum(), [tokens, start])

    on_cuda = results(copy.deepcopy(on_cpu).cuda(), tokens.cuda(), start.cuda())
    assert max(map(distance, on_cuda, results(on_cpu, tokens, start), strict=True)) < 1e-3


def test_a_replayed_run_resumes_as_an_unbroken_one(tiny, monkeypatch):
    tiny["train"] |= {"steps": 12, "checkpoint_every": 6}
    slotkit.train(tiny, out="unbroken")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(slotkit.Prior, "set_step", lambda _, step: 1 / (step - 7))
        slotkit.train(tiny, out="run")
    slotkit.train(tiny, out="run")
    assert_same_weights("run", "unbroken")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("causal", [False, True])
def test_attention_equals_the_cpus(dtype, causal):
    inputs = torch.randn(3, 2, 196, 4, 192)
    on_cuda = layers.attention(*inputs.to("cuda", dtype), causal=causal)
    error = distance(on_cuda, layers.attention(*inputs, causal=causal))
    assert error < (1e-4 if dtype == torch.float32 else 1e-2)
