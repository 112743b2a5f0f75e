"""FgSeg, the WAE, P-MSE and the probes."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import slotkit
from helpers import assert_same_values_and_gradients, features_of, randomised, read_log
from slotkit.layers import compete
from slotkit_baselines.autoencoders import mmd
from slotkit_sa.fgseg import FgSeg

QUICK = "pentomino_fgseg_quick"


def test_fgseg_equals_the_papers_formulas():
    fgseg = randomised(FgSeg(feature_dim=5, slot_dim=6))
    tokens = torch.randn(2, 12, 5, dtype=torch.float64, requires_grad=True)
    slot = start = torch.randn(2, 1, 6, dtype=torch.float64, requires_grad=True)
    normed = fgseg.norm_tokens(tokens)
    for _ in range(3):
        query = fgseg.to_queries(fgseg.norm_slots(slot))
        weights = torch.sigmoid(query @ fgseg.to_keys(normed).mT / 6**0.5)
        slot = fgseg.update(weights / weights.sum(-1, keepdim=True) @ fgseg.to_values(normed), slot)
    grouping = fgseg(features_of(tokens), start)
    fast = [grouping.slots, grouping.masks.flatten(2)]
    assert_same_values_and_gradients(fast, [slot, weights], [tokens, start, *fgseg.parameters()])


@pytest.mark.parametrize("slots", [1, 3])
def test_the_ground_is_one_more_rival_with_a_logit_of_zero(slots):
    logits = 30 * torch.randn(4, slots, 9)
    expected = torch.cat([logits, torch.zeros(4, 1, 9)], dim=1).softmax(dim=1)[:, :-1]
    torch.testing.assert_close(compete(logits, 1, ground=True), expected)


@pytest.mark.parametrize("decoder", ["mlp", "broadcast", "dense"])
def test_an_additive_decoder_paints_the_figure_on_a_ground_of_zero(decoder):
    parts = {"encoder": "patches", "decoder": decoder, "num_slots": 1, "slot_dim": 8}
    figure, whole = (slotkit.build(name, **parts, image_size=16) for name in ("fgseg", "sa"))
    whole.double().load_state_dict(randomised(figure).state_dict())
    slots = torch.randn(2, 1, 8, dtype=torch.float64)
    painted, colours = figure.decoder.generate(slots), whole.decoder.generate(slots)
    assert 0 < painted.masks.min() < painted.masks.max() < 1
    torch.testing.assert_close(painted.reconstruction, painted.masks * colours.reconstruction)


def test_one_slot_labels_the_figure_and_the_ground(tiny_dino):
    model = slotkit.build("fgseg", encoder=tiny_dino, decoder="transformer", num_slots=1)
    assert all(masks.max() < 1 for masks in model(torch.rand(1, 3, 224, 224)).masks.values())
    assert np.unique(model.segment(torch.rand(3, 90, 90), refine=False)).tolist() == [0, 1]


def test_a_grouper_that_does_not_attend_is_judged_by_its_decoders_masks():
    model, photo = (
        slotkit.load("sprites_additive_ae_quick", ["train.steps=0"]),
        torch.rand(3, 64, 64),
    )
    (masks,) = model(photo.mul(255).round()[None] / 255).masks.values()
    assert (model.segment(photo, refine=False) == masks[0].argmax(dim=0)).float().mean() > 0.99
    wae = slotkit.load("pentomino_wae", ["train.steps=0"])
    with pytest.raises(slotkit.SlotkitError, match="nor its decoder has masks"):
        wae.segment(photo)
    with pytest.raises(slotkit.SlotkitError, match="no masks to score"):
        slotkit.evaluate(wae, overrides=['eval.metrics=["mbo_i"]'])


def test_mmd_equals_the_sum_over_pairs():
    def kernel(a, b):
        return sum(6 * s / (6 * s + (a - b).square().sum()) for s in (0.1, 0.2, 0.5, 1, 2, 5, 10))

    ours, theirs = torch.randn(2, 5, 3, dtype=torch.float64, requires_grad=True)
    pairs = [*itertools.permutations(ours, 2), *itertools.permutations(theirs, 2)]
    within = sum(itertools.starmap(kernel, pairs)) / 20
    across = sum(itertools.starmap(kernel, itertools.product(ours, theirs))) / 25
    assert_same_values_and_gradients([mmd(ours, theirs)], [within - 2 * across], [ours])


def test_mmd_is_near_zero_only_for_the_prior():
    ours, theirs = torch.randn(2, 500, 10)
    assert abs(mmd(ours, theirs)) < 0.005
    assert min(mmd(other, theirs) for other in (ours + 0.5, ours * 2, ours * 0.5)) > 0.1


def test_the_wae_trains_on_its_mmd():
    slotkit.train("pentomino_wae", out="run", overrides=["train.steps=1"])
    (line,) = read_log(Path("run"))
    assert line["mmd"] > 1
    assert line["loss"] == pytest.approx(4096 * line["reconstruction"] + line["mmd"], rel=1e-4)
    with pytest.raises(slotkit.SlotkitError, match="built for 1 slots"):
        slotkit.load("run")(torch.rand(1, 3, 64, 64), num_slots=2)


@pytest.mark.parametrize("grey", [True, False])
def test_a_black_reconstruction_scores_the_images_own_energy(grey):
    model = slotkit.Model(slotkit.read_config(QUICK, {"model.encoder.grey": grey}))
    torch.nn.init.constant_(model.decoder.mlp[-1].bias, -100)
    report = slotkit.evaluate(model, split="test", overrides=["eval.images=5"])
    test = slotkit.open_dataset(QUICK, "test")
    energies = test.inputs(test.subset(5), [0] * 5)[:, 0].square().sum(dim=(1, 2))
    np.testing.assert_allclose(report.per_image["reconstruction"]["p_mse"], energies, rtol=1e-5)


def test_p_mse_does_not_let_a_decoder_read_the_image():
    changes = ["model.decoder=transformer", "model.image_size=8", "eval.images=3"]
    model = slotkit.Model(slotkit.read_config(QUICK, changes)).eval()
    val = slotkit.open_dataset(model.config, "val")
    images = val.inputs(val.subset(3), [0] * 3)
    generated = model.decoder.generate(model(images).slots).reconstruction
    expected = (generated - images[:, :1]).square().sum().item() / 3
    assert slotkit.evaluate(model).scores["reconstruction"]["p_mse"] == pytest.approx(
        expected, rel=1e-3
    )


def test_p_mse_of_tokens_is_refused(tiny):
    with pytest.raises(slotkit.SlotkitError, match="cannot be turned back into images"):
        slotkit.evaluate(tiny, overrides=['eval.metrics=["p_mse"]'])


def test_fgseg_learns_shapes_that_it_never_saw_and_draws_them(cli):
    changes = ["train.steps=150", "eval.images=200", "data.hold_out=one_novel_shape"]
    assert cli("train", QUICK, "--out", "run", *changes)[0] == 0
    _, printed, _ = cli("eval", "run", "--split", "test", "--picture", "new.png", "--json")
    assert json.loads(printed)["scores"]["reconstruction"]["p_mse"] < 25  # black scores about 100
    assert Image.open("new.png").size == (8 * 132 + 4, 3 * 260 + 4)
    assert "held out: shape in W" in cli("eval", "run", "--picture", "new.png")[1]
    Image.new("L", (2, 2)).save("mine.png")
    assert "slotkit did not make it" in cli("eval", "run", "--picture", "mine.png")[2]


@pytest.fixture
def known_slots():
    """Slots that hold the shape and the angle, but the wrong shape for held-out images."""

    @slotkit.register("dataset", "dials")
    class Dials(slotkit.Dataset):
        periods = {"angle": 360.0}  # noqa: RUF012

        def __init__(self):
            self.ids = list(map(str, range(2000)))
            kind, angle, size = np.random.default_rng(0).random((3, 2000))
            shapes = np.where(kind < 0.5, "a", "b")
            self.factors = {"shape": shapes, "angle": 360 * angle, "size": size}
            turn = 2 * np.pi * angle
            colours = [(kind < 0.5) ^ (size > 0.9), (np.cos(turn) + 1) / 2, (np.sin(turn) + 1) / 2]
            self.colours = torch.tensor(np.array(colours)).float().T

        def inputs(self, indices, views):
            return self.colours[list(indices), :, None, None]

    model = {"encoder": "pixels", "grouper": "blocks", "decoder": "none", "num_slots": 1}
    data = {"name": "dials", "hold_out": "size > 0.9"}
    return {"model": model | {"image_size": 1}, "data": data, "eval": {"batch_size": 500}}


def test_probes_find_what_the_slots_hold_and_nothing_else(known_slots):
    probed = slotkit.probe(known_slots, factors=["shape", "angle", "size"], images=600)
    assert probed.images.keys() == {"train", "val", "test"}
    shape, angle, size = probed.scores.values()
    for name in ("linear", "mlp", "svm"):
        assert shape[name] == {"val": {"accuracy": 1}, "test": {"accuracy": 0}}
        assert angle[name]["val"]["error"] < 4 and angle[name]["val"]["mse"] < 0.01
        assert size[name]["val"]["mse"] == pytest.approx(0.9**2 / 12, rel=0.3)
    assert angle["constant"]["val"] == pytest.approx({"mse": 0.5, "error": 90}, rel=0.15)


def test_the_probe_command_prints_a_table_and_names_a_wrong_factor(known_slots, cli):
    Path("dials.toml").write_text(slotkit.read_config(known_slots).to_toml())
    printed = cli("probe", "dials.toml", "--factor", "shape", "--images", 50)[1]
    assert ["shape", "accuracy", "svm", "1.000", "0.000"] in map(str.split, printed.splitlines())
    assert "Did you mean 'angle'" in cli("probe", "dials.toml", "--factor", "angel")[2]
