import itertools
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from timm.layers import PatchEmbed

import slotkit
from helpers import read_log
from slotkit import weights
from slotkit_guidance.loss import Guidance

pytestmark = pytest.mark.filterwarnings("ignore:.*collapsed")


def guided(teacher, **options):
    return {"train.losses.guidance": {"teacher": str(teacher), **options}}


@pytest.mark.parametrize("teacher_slots", [2, 3, 4])
def test_the_loss_is_the_cross_entropy_under_the_best_matching(teacher_slots):
    masks = {source: torch.randn(1, 3, 4, 5).softmax(dim=1) for source in ("attention", "decoder")}
    student, teacher = masks["attention"][0], (3 * torch.randn(teacher_slots, 4, 5)).softmax(dim=0)

    def iou(pair):
        a, b = student[pair[0]], teacher[pair[1]]
        return (a * b).sum() / (a + b - a * b).sum()

    matchings = (
        [(s, t) for s, t in enumerate(order) if s < 3 and t < teacher_slots]
        for order in itertools.permutations(range(4))
    )
    best = max(matchings, key=lambda pairs: sum(map(iou, pairs)))
    loss = Guidance(num_slots=3, teacher="voc_blocks", weight=2, decoder_weight=0.5)
    grouping = slotkit.Grouping(slots=student, masks=masks["attention"])
    output = SimpleNamespace(grouping=grouping, masks=masks, slots=student)
    terms = loss(output, {"masks": teacher[None]})
    for name, source, weight in (
        ("guidance", "attention", 2),
        ("decoder_guidance", "decoder", 0.5),
    ):
        entropy = -sum(teacher[t] * masks[source][0, s].log() for s, t in best).mean()
        assert terms[name].item() == pytest.approx(weight * entropy.item(), rel=1e-4)


@pytest.mark.parametrize("grouper", ["psa", "psa_proj", "sa"])
def test_guidance_alone_teaches_each_trainable_grouper(tiny, grouper):
    changes = {"model.grouper": grouper, "model.decoder": "none", "model.prior": "learned"}
    changes |= {"model.encoder.position_code": True, "train.checkpoint_every": 60}
    changes |= {"train.steps": 60, "train.lr": 0.02, "train.muon_lr": 0.05}
    slotkit.train(tiny, out="run", overrides=changes | guided("voc_blocks"))
    losses = [line["guidance"] for line in read_log(Path("run")) if "guidance" in line]
    assert losses[-1] < 0.5 * losses[0]


def test_a_run_of_another_size_teaches_and_the_student_opens_without_it(tiny):
    slotkit.train(tiny, out="teacher", overrides={"model.image_size": 96, "model.prior": "learned"})
    slotkit.train(tiny, out="student", overrides=guided("teacher") | {"model.num_slots": 3})
    shutil.rmtree("teacher")
    assert "teacher" not in " ".join(weights.read(Path("student/checkpoint.safetensors")))
    assert slotkit.evaluate("student").scores["attention"]["mbo_i"] > 0


def test_a_changed_teacher_is_never_taken_from_the_cache():
    def identity(*overrides):
        return Guidance(num_slots=3, teacher="teacher", overrides=overrides).identity()

    model = slotkit.build("psa", encoder="pixels", image_size=8)
    model.save("teacher")
    first = identity()
    assert first == identity()
    assert first != identity("model.grouper.iterations=1")
    model.prior.mean.data += 1
    model.save("teacher")
    assert first != identity()


@pytest.fixture
def encoded(monkeypatch):
    """The size of each batch that enters a ViT."""
    sizes, forward = [], PatchEmbed.forward
    monkeypatch.setattr(PatchEmbed, "forward", lambda m, x: sizes.append(len(x)) or forward(m, x))
    return sizes


def test_student_and_teacher_share_one_pass_of_the_backbone(tiny, training_free, encoded):
    slotkit.train(tiny, out="run", overrides=guided(training_free))
    assert sum(encoded) == 7 * 2


def test_a_guided_run_reuses_an_unguided_runs_tokens(shrink, voc, encoded):
    slotkit.train("voc_psa_quick", voc, out="quick", overrides=shrink("voc_psa_quick"))
    encoded.clear()
    slotkit.train("voc_psa_guided", voc, out="guided", overrides=shrink("voc_psa_guided"))
    assert not encoded


def test_an_untrained_teacher_is_refused(tiny):
    with pytest.raises(slotkit.SlotkitError, match="sprites_demo has no trained weights"):
        slotkit.train(tiny, out="run", overrides=guided("sprites_demo"))
