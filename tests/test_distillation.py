"""The parts of psa_distilled, augmentations, and the weights that ship."""

import itertools
from pathlib import Path

import attrs
import numpy as np
import pytest
import torch
from PIL import Image

import slotkit
from helpers import BY_COLOUR, assert_same_weights, features_of, losses
from slotkit import testing
from slotkit.registry import installed
from slotkit_distillation.loss import Segments
from slotkit_distillation.mean_shift import MeanShift
from slotkit_distillation.merging import Merge
from slotkit_distillation.modes import Modes
from slotkit_distillation.upsampling import Upsample

pytestmark = pytest.mark.filterwarnings("ignore:.*collapsed")
SHIPPED = Path(installed().find("run", "psa_distilled").target)


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        ("after_encoder", {"name": "embedding", "width": 32, "embedding_dim": 8}),
        ("after_encoder", "mean_shift"),
        ("after_grouper", {"name": "merge", "spare": 3, "threshold": 0.2}),
        ("after_grouper", "upsample"),
    ],
)
def test_each_stage_keeps_its_contract(kind, spec):
    testing.check_stage(kind, spec)


def test_mean_shift_is_the_plain_formula_and_keeps_each_length():
    tokens = torch.randn(1, 20, 4)
    points = (tokens / tokens.norm(dim=-1, keepdim=True))[0].numpy()
    shifted = np.exp(5 * points @ points.T) @ points
    shifted *= tokens[0].norm(dim=-1).numpy()[:, None] / np.linalg.norm(shifted, axis=1)[:, None]
    result = MeanShift(sharpness=5).eval()(features_of(tokens), {}).tokens
    np.testing.assert_allclose(result[0], shifted, atol=1e-5)


def test_modes_starts_in_each_cluster_and_not_on_an_outlier():
    tokens = torch.eye(4)[[0] * 30 + [1] * 10 + [2] * 5 + [3]] + 0.01 * torch.randn(46, 4)
    tokens[-1] = torch.tensor([-1.0, -1, -1, 1])
    starts = Modes(feature_dim=4, slot_dim=4)(features_of(tokens[None]), 3)
    assert starts[0].argmax(dim=1).tolist() == [0, 1, 2]


def merged_plainly(masks, slots, objectness, kept, threshold):
    """Agglomerative clustering on lists."""
    groups = [(m, m.sum() * s) for m, s in zip(masks, slots, strict=True)]

    def cost(pair):
        (a, s), (b, t) = (groups[n] for n in pair)
        cosine = s @ t / np.linalg.norm(s) / np.linalg.norm(t)
        size = (a.sum() * b.sum() / (a.sum() + b.sum())) ** 0.3
        worth = 1 + max((m * objectness).sum() / m.sum() for m in (a, b))
        return -cosine if cosine > threshold else (1 - cosine) * size * worth

    while len(groups) > 1:
        i, j = min(itertools.combinations(range(len(groups)), 2), key=cost)
        if len(groups) <= kept and cost((i, j)) >= 0:
            break
        groups[i] = (groups[i][0] + groups[j][0], groups[i][1] + groups[j][1])
        del groups[j]
    return np.array([m for m, _ in groups]), np.array([s / m.sum() for m, s in groups])


@pytest.mark.parametrize(("spare", "threshold"), [(0, 0.6), (4, 1.0), (3, 0.3)])
def test_merging_is_agglomerative_clustering(spare, threshold):
    masks, slots = (2 * torch.randn(5, 8, 6, 7)).softmax(dim=1), torch.randn(5, 8, 4)
    logits, weights = torch.randn(5, 6, 7), masks.mean(dim=(2, 3))
    grouping = slotkit.Grouping(slots=slots, masks=masks, weights=weights)
    grouping.extras["objectness"] = logits
    features = attrs.evolve(features_of(torch.zeros(5, 42, 4), (6, 7)), extras=grouping.extras)
    ours = Merge(spare=spare, threshold=threshold)(grouping, features)
    assert ours.masks.shape == (5, 8 - spare, 6, 7)
    assert ours.counts.min() < 8
    for row, active in enumerate(ours.active):
        given = (x[row].numpy() for x in (masks, slots, logits.sigmoid()))
        expected_masks, expected_slots = merged_plainly(*given, 8 - spare, threshold)
        np.testing.assert_allclose(ours.masks[row][active], expected_masks, atol=1e-5)
        np.testing.assert_allclose(ours.slots[row][active], expected_slots, atol=1e-4)
        assert not ours.masks[row][~active].any()
    torch.testing.assert_close(ours.weights, ours.masks.mean(dim=(2, 3)))


def test_merged_gaussians_have_the_moments_of_their_tokens():
    tokens, owners = 3 + torch.randn(1, 40, 2), torch.arange(40) // 25
    halves = [tokens[0, owners == n] for n in (0, 1)]
    means = torch.stack([half.mean(dim=0) for half in halves])[None]
    variances = torch.stack([half.var(dim=0, correction=0) for half in halves])[None]
    masks = torch.stack([owners == 0, owners == 1]).float()[None, :, None]
    grouping = slotkit.Grouping(slots=means, masks=masks, variances=variances)
    one = Merge(spare=1)(grouping, features_of(tokens))
    torch.testing.assert_close(one.slots[:, 0], tokens.mean(dim=1))
    torch.testing.assert_close(one.variances[:, 0], tokens.var(dim=1, correction=0))


def test_upsampling_takes_a_weighted_mean_of_the_tokens_around_each_cell():
    masks = torch.randn(1, 3, 4, 6).softmax(dim=1)
    features = attrs.evolve(
        features_of(torch.randn(1, 24, 5), (4, 6)), inputs=torch.rand(1, 3, 8, 12)
    )
    result = Upsample(feature_dim=5, factor=2)(slotkit.Grouping(slots=masks, masks=masks), features)
    weights = result.extras["upsampling"].detach().view(4, 6, 2, 2, 5, 5).numpy()
    padded = np.pad(masks[0], [(0, 0), (2, 2), (2, 2)], mode="edge")
    for y, x in np.ndindex(8, 12):
        window = padded[:, y // 2 : y // 2 + 5, x // 2 : x // 2 + 5]
        expected = (window * weights[y // 2, x // 2, y % 2, x % 2]).sum(axis=(1, 2))
        np.testing.assert_allclose(result.masks[0, :, y, x].detach(), expected, atol=1e-6)
    # Untrained, a cell leans towards its own side: here the lower left one of a token.
    assert weights[1, 2, 1, 0, 3, 1] > 2 * weights[1, 2, 1, 0, 1, 3]


def test_the_loss_is_the_plain_formula():
    tokens, labels = torch.randn(1, 12, 5), torch.tensor([0] * 6 + [2] * 4 + [3] * 2)
    is_object, logits = torch.tensor([0.0, 1, 1, 0.5]), torch.randn(1, 3, 4)
    grouping = slotkit.Grouping(slots=tokens, masks=torch.ones(1, 1, 3, 4))
    grouping.extras["objectness"] = logits
    output = slotkit.Output(
        features=features_of(tokens, (3, 4)), grouping=grouping, decoding=None, losses={}, loss=0
    )
    targets = {"segments": labels.view(1, 3, 4).byte(), "is_object": is_object[None]}
    ours = Segments(anchors=0, dice=2, pull=1, objectness=1, background=0.25)(output, targets)

    points = (tokens / tokens.norm(dim=-1, keepdim=True))[0].numpy()
    truth = np.array([(labels == n).numpy() for n in (0, 2, 3)])
    slots = np.array([points[x].sum(0) / np.linalg.norm(points[x].sum(0)) for x in truth])
    masks = np.exp(20 * slots @ points.T) / np.exp(20 * slots @ points.T).sum(axis=0)
    weights = np.array([0.25, 1, 0.625]) / 1.875
    dice = 1 - 2 * (masks * truth).sum(1) / (masks.sum(1) + truth.sum(1) + 1)
    wanted, given = is_object[labels].numpy(), logits.sigmoid().flatten().numpy()
    expected = {
        "entropy": -np.log(masks[truth] + 1e-6).mean(),
        "dice": 2 * weights @ dice,
        "pull": weights @ [1 - (points[x] @ s).mean() for x, s in zip(truth, slots, strict=True)],
        "objectness": -(wanted * np.log(given) + (1 - wanted) * np.log(1 - given)).mean(),
    }
    assert {k: v.item() for k, v in ours.items()} == pytest.approx(expected, rel=1e-4)


@pytest.fixture
def squares():
    """A config that distils a teacher who groups by colour, and photos of one square each."""
    Path("photos").mkdir()
    for number in range(6):
        photo = Image.new("RGB", (32, 32), (40 * number, 0, 0))
        photo.paste((0, 255, 40 * number), (6 + number, 8, 22 + number, 24))
        photo.save(f"photos/{number}.png")
    Path("teacher.toml").write_text(BY_COLOUR)
    head = {"width": 32, "blocks": 1, "embedding_dim": 8}
    encoder = {"name": "cnn", "channels": 8, "halvings": 2}
    pasting = {"teacher": "teacher.toml", "refine": False, "size": 32, "plain": 0.0}
    return {
        "base": "psa_distilled",
        "data": {"root": "photos"},
        "model": {"encoder": encoder, "after_encoder": {"embedding": head}, "image_size": 32},
        "train": {
            "steps": 4,
            "batch_size": 4,
            "warmup": 0,
            "log_every": 1,
            "augmentation": pasting,
        },
    }


def test_pasted_objects_carry_their_own_labels(squares):
    seen = []

    @slotkit.register("loss", "spy")
    class Spy(slotkit.Loss):
        def forward(self, output, precomputed):
            targets = (precomputed["segments"], precomputed["is_object"])
            seen.extend(zip(output.features.inputs, *targets, strict=True))
            return {}

    slotkit.train(squares, out="run", overrides=["train.losses.spy={}"])
    pasted = 0
    for image, labels, is_object in seen:
        is_square, is_labelled = image[1] > 0.5, is_object[labels.long()] > 0.5
        assert (is_square == is_labelled).float().mean() > 0.95
        pasted += bool((labels >= 2).any())
    assert pasted > 0.8 * len(seen)
    assert len({image.numpy().tobytes() for image, _, _ in seen}) >= 16


@pytest.mark.parametrize("grouper", ["sa", "kmeans"])
def test_the_pieces_train_with_another_encoder_and_other_groupers(squares, grouper):
    changes = [f"model.grouper={grouper}", "train.steps=30", "train.views=1"]
    model = slotkit.train(squares, out="run", overrides=changes).model
    assert np.mean(losses("run")[-5:]) < 0.7 * np.mean(losses("run")[:5])
    assert model.group(torch.rand(1, 3, 32, 32))[1].masks.shape == (1, 6, 32, 32)


def test_the_cache_of_scenes_changes_no_weight_and_follows_the_other_photos(shrink, voc):
    changes = shrink("psa_distilled") | {"train.views": 1, "train.steps": 3}
    for out in ("cold", "warm"):
        slotkit.train("psa_distilled", out=out, overrides=changes)
    assert_same_weights("cold", "warm", atol=0, rtol=0)
    before = set(slotkit.cache_folder().glob("inputs/*"))
    Image.new("RGB", (72, 48), "red").save(voc / "JPEGImages/val_0.jpg")
    slotkit.train("psa_distilled", out="other", overrides=changes)
    assert len(set(slotkit.cache_folder().glob("inputs/*")) - before) >= 6


def test_a_run_refuses_to_resume_under_a_changed_teacher(squares):
    slotkit.train(squares, out="run")
    Path("teacher.toml").write_text(BY_COLOUR.replace("num_slots = 2", "num_slots = 3"))
    with pytest.raises(slotkit.SlotkitError, match="has since been replaced"):
        slotkit.train(squares, out="run")


def test_the_loss_is_refused_without_segments_to_learn(squares):
    with pytest.raises(slotkit.SlotkitError, match="needs is_object and segments"):
        slotkit.train(squares, out="run", overrides=["train.augmentation=none"])


def test_each_round_of_distil_learns_from_the_one_before(shrink, cli):
    changes = shrink("psa_distilled")
    photos = changes.pop("data.root")
    changes["model.encoder.layers"] = "[{block=4},{block=6}]"
    words = [f"{key}={value}" for key, value in changes.items() if value is not None]
    assert cli("distil", "--data", photos, "--out", "run", "--rounds", 2, *words)[0] == 0
    first, last = (slotkit.read_config(x).train.augmentation for x in ("run/round-1", "run"))
    assert first["teacher"] == changes["train.augmentation.teacher"]
    assert Path(last["teacher"]) == Path("run/round-1").resolve()


def test_the_shipped_run_is_small_and_holds_no_path():
    assert sum(path.stat().st_size for path in SHIPPED.iterdir()) < 5e6
    texts = [path.read_text("utf-8") for path in SHIPPED.iterdir() if path.suffix != ".safetensors"]
    assert not any('"/' in text for text in texts)
    assert slotkit.read_config(SHIPPED).model == slotkit.read_config("psa_distilled").model


def test_on_real_photos_the_default_passes_its_teacher_and_trains_on(real_voc, voc):
    changes = {"eval.images": 12, "eval.split": "train", "eval.void": "background"}
    student, teacher = (
        slotkit.evaluate(name, real_voc, overrides=changes).scores["attention"]["mbo_i"]
        for name in ("default", "voc_best_dinov2")
    )
    assert student > teacher + 0.02
    few = [
        "train.start_from=psa_distilled",
        "train.steps=1",
        "train.images=1",
        "train.batch_size=1",
    ]
    model = slotkit.train("psa_distilled", voc / "JPEGImages", out="run", overrides=few).model
    shipped = slotkit.weights.read(SHIPPED / "model.safetensors")
    ours = slotkit.weights.own_state(model)
    torch.testing.assert_close(ours, shipped, atol=5e-3, rtol=0)
    assert slotkit.weights.digest(ours) != slotkit.weights.digest({k: shipped[k] for k in ours})
