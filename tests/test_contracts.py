"""Every registered part keeps its contract, works with the others, and every recipe runs."""

import itertools

import attrs
import pytest
import torch

import slotkit
from slotkit import testing
from slotkit.config.construction import resolve
from slotkit_psa.groupers import PSA

KINDS = ("encoder", "prior", "grouper", "decoder")


@pytest.mark.parametrize(
    ("kind", "name"),
    [(k, n) for k in (*KINDS, "predictor", "refiner") for n in slotkit.available(k)],
)
def test_each_part_keeps_its_contract(kind, name, small):
    getattr(testing, f"check_{kind}")(name if kind == "predictor" else small(name))


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        ("grouper", {"name": "psa", "iterations": 10, "temperature": 1, "variance_floor": 1e-6}),
        ("grouper", {"name": "psa_proj", "iterations": 10, "update": "gru", "sample": True}),
        ("grouper", {"name": "sa", "iterations": 10, "heads": 4, "gradient": "bilevel"}),
        ("grouper", {"name": "sa", "iterations": 1, "gradient": "implicit"}),
        ("decoder", {"name": "mlp", "hidden_dim": 8, "sample": 5, "positions": "linear"}),
        ("encoder", {"name": "cnn", "halvings": 2, "positions": "multiply"}),
        ("decoder", {"name": "transformer", "masks": "reading", "layers": 1}),
        ("grouper", {"name": "psa_proj", "threshold": 0.2, "sparsity": 0.05}),
        ("encoder", {"name": "dvae", "codes": 8, "embedding": "patch"}),
        ("encoder", {"name": "cnn", "layers": 2, "halvings": 2, "kernel_size": 4, "grey": True}),
        ("decoder", {"name": "broadcast", "kernel_size": 4}),
        ("encoder", {"name": "cnn", "layers": 1, "kernel_size": 1, "context": 2, "channels": 8}),
        ("grouper", {"name": "monet", "channels": 4, "patch": 2, "masked": True, "bottleneck": 8}),
        ("decoder", {"name": "window", "flat": False}),
        ("decoder", {"name": "mixer", "hidden_dim": 8, "similarities": True}),
        ("predictor", {"name": "transformer", "norm_first": False, "layers": 2}),
        ("dataset", {"name": "moving_sprites", "scenes": 3}),
        ("dataset", "sprites"),
        ("dataset", "points"),
    ],
)
def test_options_keep_the_contract(kind, spec):
    getattr(testing, f"check_{kind}")(spec)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda g: attrs.evolve(g, masks=g.masks.mT), "masks must be"),
        (lambda g: attrs.evolve(g, masks=2 * g.masks), "sum to at most 1"),
        (lambda g: attrs.evolve(g, slots=g.slots.squeeze()), "on one image"),
        (lambda g: attrs.evolve(g, slots=g.slots - g.slots.mean(0)), "depends on its batch"),
        (lambda g: attrs.evolve(g, slots=g.slots / g.slots.norm()), "on tokens of zero"),
        (lambda g: slotkit.Grouping(slots=g.slots.detach(), masks=g.masks.detach()), "gradient"),
    ],
)
def test_the_check_catches_a_faulty_grouper(fault, message):
    @slotkit.register("grouper", "faulty")
    class Faulty(PSA):
        def forward(self, features, slots):
            return fault(super().forward(features, slots))

    with pytest.raises(testing.ContractError, match=message):
        testing.check_grouper("faulty")


def combinations():
    """Every encoder, grouper and decoder together, with the priors taking turns."""
    encoders, priors, groupers, decoders = map(slotkit.available, KINDS)
    for places in itertools.product(*map(enumerate, (encoders, groupers, decoders))):
        numbers, (encoder, grouper, decoder) = zip(*places, strict=True)
        yield encoder, priors[sum(numbers) % len(priors)], grouper, decoder


@pytest.mark.parametrize("parts", [*combinations()], ids="-".join)
def test_every_combination_trains_a_step(parts, small):
    specs = dict(zip(KINDS, map(small, parts), strict=True))
    slot_dim = None if parts[0] == "pixels" else 16
    model = slotkit.build(**specs, num_slots=3, slot_dim=slot_dim, image_size=32)
    output = model(testing.random_inputs(model.encoder, 2, 32))
    assert output.decoding.reconstruction.shape == output.features.target.shape
    output.loss.backward()
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            assert parameter.grad is not None, name
            assert parameter.grad.isfinite().all(), name


@pytest.mark.parametrize("decoder", slotkit.available("decoder"))
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_decoders_are_finite_in_low_precision_with_one_image_and_one_slot(decoder, dtype, small):
    parts = {"encoder": small("dino"), "decoder": small(decoder)}
    model = slotkit.build("psa_proj", **parts, num_slots=1, slot_dim=16, image_size=32)
    with torch.autocast("cpu", dtype):
        output = model(torch.rand(1, 3, 32, 32))
    output.loss.backward()
    assert all(masks.shape == (1, 1, 2, 2) for masks in output.masks.values())
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)


@pytest.mark.parametrize(
    "parts",
    [{"grouper": name} for name in ("psa", "kmeans", "blocks")]
    + [{"grouper": "sa", "prior": "farthest"}],
)
def test_slots_that_cannot_live_among_the_tokens_are_refused(parts):
    with pytest.raises(slotkit.SlotkitError, match=r"Set model\.slot_dim=5"):
        slotkit.build(**parts, encoder="pixels", slot_dim=16)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("kind", "name"), [(k, n) for k in KINDS for n in slotkit.available(k)])
def test_a_model_cast_to_half_precision_trains_and_segments(kind, name, dtype, small):
    parts = {"grouper": {"name": "psa_proj", "update": "gru"}, "decoder": small("mlp")}
    parts |= {"encoder": small("dino"), kind: small(name)}
    model = slotkit.build(**parts, slot_dim=None if name == "pixels" else 16, image_size=32)
    images = testing.random_inputs(model.encoder, 2, 32)
    model.to(dtype)(images.to(dtype)).loss.backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)
    assert name == "points" or model.segment(images).shape == (2, 32, 32)
    with pytest.raises(slotkit.SlotkitError, match="need float32 weights"):
        slotkit.evaluate(model)


@pytest.mark.filterwarnings("ignore:.*collapsed")
def test_the_guided_recipe_runs_as_on_a_processor_with_bfloat16(shrink, voc):
    precisions = {"train.precision": "bfloat16", "eval.precision": "bfloat16"}
    overrides = shrink("voc_psa_guided") | precisions
    model = slotkit.train("voc_psa_guided", voc, out="run", overrides=overrides).model
    assert slotkit.evaluate("run", refine=True).scores["decoder"]["mbo_i"] > 0
    for dtype in (torch.float32, torch.float16):
        assert model.to(dtype).segment(voc / "JPEGImages/val_0.jpg").shape == (48, 72)


def test_without_the_projection_slots_take_the_tokens_width(tiny_dino):
    model = slotkit.build("psa", encoder=tiny_dino | {"project": False}, image_size=32)
    assert model(torch.rand(1, 3, 32, 32)).slots.shape == (1, 6, 64)


@pytest.mark.filterwarnings("ignore:.*collapsed")
@pytest.mark.parametrize("recipe", slotkit.available("recipe"))
def test_every_recipe_runs(recipe, shrink, voc):
    config = slotkit.read_config(recipe, shrink(recipe))
    source = slotkit.train(config, out="run").folder if config.train.steps else config
    changes = {"data": "voc", "data.root": voc} if config.data["name"] == "folder" else {}
    split = "test" if "hold_out" in config.data else None
    report = slotkit.evaluate(source, split=split, overrides=changes)
    scores = {name: value for source in report.scores.values() for name, value in source.items()}
    usual_for_clips = {"j", "f", "video_mbo", "video_fg_ari"}
    assert scores.keys() == (usual_for_clips if "j" in scores else set(config.eval.metrics))
    overlap = scores.get("mbo_i", scores.get("video_mbo"))
    assert scores["p_mse"] > 0 if overlap is None else 0 < overlap <= 1


@pytest.mark.filterwarnings("ignore:.*collapsed")
def test_one_line_swaps_psa_into_dinosaur(tmp_path, shrink, voc):
    path = tmp_path / "mine.toml"
    path.write_text('base = "voc_dinosaur"\n[model]\ngrouper = "psa_proj"\n')
    model = slotkit.train(path, voc, out="run", overrides=shrink("voc_dinosaur")).model
    assert model.config.model.grouper == resolve("grouper", "psa_proj", "")
    assert type(model.grouper).__name__ == "PSAProj"
