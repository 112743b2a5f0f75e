"""Training and scoring on clips: the recurrence, the losses, the data sets and the scores."""

import itertools
import json
from pathlib import Path

import attrs
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.metrics import adjusted_rand_score

import clip_files
import oracles
import slotkit
from clip_files import COLOURS, sliding, write_davis, write_frames, write_video
from helpers import assert_same_weights, features_of
from slotkit.data.sampler import Sampler
from slotkit.metrics import j_and_f
from slotkit_video.losses import SlotContrast, TemporalSimilarity

pytestmark = pytest.mark.filterwarnings("ignore:.*collapsed")


@pytest.mark.parametrize("predictor", slotkit.available("predictor"))
@pytest.mark.parametrize("grouper", ["psa_proj", "sa"])
def test_a_clip_gives_what_its_frames_give_one_after_another(grouper, predictor, small):
    spec, parts = {"name": grouper, "later_iterations": 1}, {"encoder": small("cnn")}
    model = slotkit.build(spec, **parts, predictor=predictor, slot_dim=16, image_size=16).eval()
    clips, previous, slots = torch.rand(2, 3, 3, 16, 16), None, []
    for frame in clips.unbind(1):
        previous = model.group(frame, previous=previous)
        slots.append(previous[1].slots)
    output = model(clips)
    assert output.frames == 3
    torch.testing.assert_close(output.slots, torch.stack(slots, 1).flatten(0, 1), atol=1e-4, rtol=0)
    torch.testing.assert_close(model(clips[:, 0]).slots, slots[0])
    assert not torch.allclose(model(clips[:, 1]).slots, slots[1], atol=1e-3)


def test_psa_goes_on_from_the_last_frames_variances():
    model = slotkit.build("psa", encoder="pixels", decoder=None, num_slots=2, image_size=8)
    features, start = features_of(torch.zeros(1, 20, 5)), torch.zeros(1, 2, 5)
    spreads = torch.tensor([0.2, 5.0])[None, :, None].expand(1, 2, 5)
    previous = slotkit.Grouping(
        slots=start,
        masks=torch.zeros(1, 2, 1, 20),
        variances=spreads,
        weights=torch.full((1, 2), 0.5),
    )
    assert model.grouper(features, start).weights[0].tolist() == pytest.approx([0.5, 0.5])
    assert model.grouper(attrs.evolve(features, previous=previous), start).weights[0, 0] > 0.9


def output_of(slots, frames, keys=None, logits=None):
    features = attrs.evolve(features_of(slots), extras={"keys": keys})
    decoding = slotkit.Decoding(reconstruction=slots, extras={"similarities": logits})
    grouping, loss = slotkit.Grouping(slots=slots, masks=slots), torch.zeros(())
    records = {"features": features, "grouping": grouping, "decoding": decoding}
    return slotkit.Output(**records, losses={}, loss=loss, frames=frames)


def test_slot_contrast_is_its_formula():
    slots, terms = torch.randn(2, 4, 3, 8, dtype=torch.float64), []
    for clip, time, slot in itertools.product(range(2), range(1, 4), range(3)):
        weights = (F.cosine_similarity(slots[clip, time, slot], slots[:, time - 1], -1) / 0.1).exp()
        terms.append(-(weights[clip, slot] / weights.sum()).log())
    (loss,) = SlotContrast()(output_of(slots.flatten(0, 1), 4), {}).values()
    torch.testing.assert_close(loss, 0.5 * torch.stack(terms).mean())


def test_temporal_similarity_is_its_formula_even_for_a_patch_that_is_like_none():
    keys, logits, terms = torch.randn(2, 3, 6, 4).double(), torch.randn(2, 3, 6, 6).double(), []
    keys[0, 0, 0], keys[0, 1] = -1, keys[0, 1].abs()
    for clip, time, patch in itertools.product(range(2), range(2), range(6)):
        cosines = F.cosine_similarity(keys[clip, time, patch], keys[clip, time + 1], -1)
        weights = (cosines / 0.25).exp() * (cosines >= 0) + (cosines < 0).all()
        terms.append(-(weights / weights.sum()) @ logits[clip, time, patch].log_softmax(0))
    output = output_of(torch.zeros(6, 1, 1), 3, keys.view(6, 2, 3, 4), logits.flatten(0, 1))
    (loss,) = TemporalSimilarity()(output, {}).values()
    torch.testing.assert_close(loss, 0.1 * torch.stack(terms).mean())


@pytest.mark.parametrize("recipe", ["movi_savi", "ytvis_videosaur", "ytvis_slotcontrast"])
def test_one_line_swaps_psa_in_and_the_predictor_learns(recipe, shrink):
    config = slotkit.read_config(recipe, shrink(recipe) | {"model.grouper": "psa_proj"})
    before = slotkit.model.seeded_model(config).predictor.state_dict()
    after = slotkit.train(config, out="run").model.predictor.state_dict()
    assert not any(torch.equal(before[name], after[name]) for name in after if "linear" in name)


def test_clips_in_pieces_train_as_a_whole_batch_and_each_frame_is_cached_once(shrink):
    changes = shrink("ytvis_videosaur") | {"train.views": 1, "train.steps": 6, "train.warmup": 0}
    changes |= {"train.precision": "float32", "model.decoder.hidden_dim": 16, "train.lr": 1e-5}
    for pieces in (1, 2):
        slotkit.train(
            "ytvis_videosaur", out=str(pieces), overrides=changes | {"train.accumulate": pieces}
        )
    assert_same_weights("1", "2", atol=2e-5, rtol=0)
    assert len(list(slotkit.cache_folder().glob("inputs/*"))) == 6  # the videos are all alike


def test_a_training_clip_is_consecutive_frames_of_one_video_under_one_crop():
    still = np.random.default_rng(0).integers(256, size=(1, 32, 96, 3), dtype=np.uint8)
    write_frames(Path("mine/a"), still.repeat(4, 0), "{}.png")
    write_frames(Path("mine/b"), 255 - still.repeat(3, 0), "{}.png")
    changes = ["data=videos", "data.root=mine", "train.frames=3", "train.batch_size=6"]
    config = slotkit.read_config("sprites_demo", changes)
    dataset = slotkit.open_dataset(config)
    indices, views = zip(*Sampler(dataset, config.train, 0).batch(0), strict=True)
    assert {tuple(clip) for clip in np.reshape(indices, (6, 3))} == {
        (0, 1, 2),
        (1, 2, 3),
        (4, 5, 6),
    }
    clips = dataset.inputs(indices, views).unflatten(0, (6, 3))
    assert (clips == clips[:, :1]).all()
    assert len(clips[:, 0].unique(dim=0)) > 2


def test_a_folder_of_videos_keeps_its_rate_and_leaves_out_what_is_broken():
    Path("mine").mkdir()
    write_video("mine/a.mp4", COLOURS[sliding(10)])
    Path("mine/b.mp4").write_bytes(b"words")
    changes = ["data=videos", "data.root=mine", "data.rate=5", "model.image_size=48"]
    dataset = slotkit.open_dataset("sprites_demo", overrides=changes)
    assert (dataset.clips, list(dataset.unreadable)) == ({"a": range(5)}, ["b"])
    found = dataset.inputs(range(5), [0] * 5).permute(0, 2, 3, 1).numpy().astype(int)
    assert np.abs(found - COLOURS[sliding(10)][::2, :, 12:60]).mean() < 3


def test_a_folder_of_videos_never_trains_on_their_masks():
    changes = {"data": "videos", "data.root": write_davis(Path("DAVIS"))}
    clips = slotkit.open_dataset("sprites_demo", overrides=changes).clips
    assert list(clips) == [f"JPEGImages/480p/{name}" for name in ("learn", "one", "two")]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["train.frames=2"], "needs a data set of video"),
        (["model.predictor=transformer"], "learns only from clips"),
        (["data=moving_sprites", "data.frames=2", "train.frames=3"], "no clip has over 2"),
        (["train.losses=slot_contrast"], "needs clips"),
    ],
)
def test_settings_that_cannot_learn_from_time_are_refused(changes, message):
    with pytest.raises(slotkit.SlotkitError, match=message):
        slotkit.train("sprites_demo", out="run", overrides=["data.scenes=9", *changes])


@pytest.mark.parametrize("name", clip_files.WRITERS)
def test_each_publishers_layout_gives_its_frames_and_masks(name):
    spec = {"name": name, "root": str(clip_files.WRITERS[name](Path(name)))}
    spec |= {"val_clips": 1} if name == "ytvis" else {}
    slotkit.testing.check_dataset(spec)
    size = 64 if name == "movi" else 48
    train, val = (
        slotkit.open_dataset("sprites_demo", split, {"data": spec, "model.image_size": size})
        for split in (None, "val")
    )
    assert name == "movi" or not train.clips.keys() & val.clips.keys()
    frames = list(val.clips.values())[name == "davis"][:5]
    expected = sliding(5, (64, 64)) if name == "movi" else sliding(5)[..., 12:60]
    assert np.array_equal(val.truth(frames, size).instances, expected)
    found = val.inputs(frames, [0] * 5).permute(0, 2, 3, 1).numpy().astype(int)
    assert np.abs(found - COLOURS[expected]).mean() < 5


@pytest.mark.parametrize(
    ("written", "changes", "labels"),
    [(2016, [], [0, 1]), (2017, [], [0, 1, 2, 255]), (2017, ["data.year=2016"], [0, 1, 255])],
)
def test_255_is_the_object_in_davis_2016_and_void_in_2017(written, changes, labels):
    write_davis(Path("DAVIS"), 2016)
    write_davis(Path("DAVIS"), written)
    dataset = slotkit.open_dataset("voc_blocks", "val", ["data=davis", "data.root=.", *changes])
    assert list(dataset.clips) == ["one", "two"]
    assert dataset.whole_truth(6).instances.unique().tolist() == labels


def test_moving_sprites_hide_each_other():
    dataset = slotkit.open_dataset("moving_sprites_quick", "val", ["data.scenes=30"])
    clips = (dataset.truth(frames, 64).instances for frames in dataset.clips.values())
    areas = [(labels == 1).sum(dim=(1, 2)) for labels in clips]
    assert sum(area.min() < 0.3 * area.max() for area in areas) > 10


@pytest.mark.parametrize("seed", range(3))
def test_j_and_f_are_the_plain_protocols(seed):
    torch.manual_seed(seed)
    masks = torch.randn(3, 4, 3, 4)
    truth, tracks = (
        slotkit.metrics.to_labels(x.softmax(1), (80, 110), ground=False).numpy()
        for x in (masks[:, :3], (masks + 0.1 * torch.randn_like(masks))[:, [0, 3, 2, 1]])
    )
    truth[:, :4], truth[0][truth[0] == 2] = 255, 0
    table = np.zeros((2, 3, 2))
    for one, track, time in itertools.product(range(2), range(3), range(3)):
        ours = (tracks[time] == track + 1) & (truth[time] != 255)
        table[one, track] += np.array(oracles.davis_frame(ours, truth[time] == one + 1)) / 3
    pairs = max(itertools.permutations(range(3), 2), key=lambda x: table[[0, 1], x].sum())
    np.testing.assert_allclose(
        np.transpose(j_and_f(tracks, truth)), table[[0, 1], pairs], atol=1e-9
    )


def test_a_change_of_ids_costs_and_j_is_a_mean_over_objects(cli):
    root, both = write_davis(Path("DAVIS")), sliding()
    swapped = np.concatenate([both[:4], (3 - both[4:]) % 3])
    write_frames(Path("out/one"), both, "{:05}.png")
    write_frames(Path("out/two"), swapped, "{:05}.png")
    printed = json.loads(cli("score", "out", "--data", root, "data=davis", "--json")[1])
    assert printed["scores"]["masks"]["j"] == pytest.approx((1 + 2 * 4 / 6) / 3)
    ari = adjusted_rand_score(both[both > 0], swapped[both > 0])
    assert printed["scores"]["masks"]["video_fg_ari"] == pytest.approx((1 + ari) / 2)
    assert printed["scores"]["masks"]["video_mbo"] == pytest.approx((1 + 4 / 8) / 2)


def test_slots_with_no_predictor_are_matched_and_runs_compare_on_clips(by_colour, shrink):
    changes = ["data=davis", "eval.tracks=slots", "model.num_slots=5"]
    report = slotkit.evaluate(by_colour, write_davis(Path("DAVIS")), overrides=changes)
    assert report.per_image["attention"]["video_fg_ari"][1] > 0.9
    assert "2 val clips of davis" in report.caption
    small = shrink("moving_sprites_quick") | {"train.score_every": 1}
    slotkit.train("moving_sprites_quick", out="run", overrides=small)
    assert "video\\_fg\\_ari" in slotkit.compare("run", untrained=True).to_markdown()
