"""DINOSAUR and SPOT against numbers from their authors' own code."""

import math
from pathlib import Path

import pytest
import safetensors.torch
import torch

import baseline_inputs as given
import slotkit
from helpers import assert_same_weights
from slotkit.config.construction import construct
from stored_inputs import write_vit_files

pytestmark = pytest.mark.filterwarnings("ignore:.*collapsed")


def assert_equals_stored(method, results, prefix=""):
    stored = safetensors.torch.load_file(given.FOLDER / f"{method}.safetensors")
    expected = {name: stored[prefix + name] for name in results}
    torch.testing.assert_close(results, expected, rtol=1e-5, atol=5e-5)


def with_fixed_noise(model):
    model.prior.noise = lambda *_: given.NOISE
    return model


def results_of(output):
    return {"loss": output.loss, "slots": output.slots, **output.masks}


def gradient_norm(model):
    return torch.stack([p.grad.norm() for p in model.parameters() if p.grad is not None]).norm()


def converted(state, out="run"):
    torch.save(state, "checkpoint.pt.tar")
    slotkit.convert("spot", "checkpoint.pt.tar", out=out, overrides=given.SPOT)
    return with_fixed_noise(slotkit.load(out))


@pytest.fixture
def spot_state():
    write_vit_files()
    return given.spot_state


def test_dinosaur_gives_its_authors_numbers():
    write_vit_files()
    model = given.fill(slotkit.Model(slotkit.read_config("voc_dinosaur", given.DINOSAUR)))
    # In float64, since one ReLU's input is so near 0 that float32 can round it to either side.
    model.double().prior.noise = lambda *_: given.NOISE.double()
    output = model(given.IMAGES.double())
    output.loss.backward()
    results = results_of(output) | {"gradient_norm": gradient_norm(model)}
    assert_equals_stored("dinosaur", {name: values.float() for name, values in results.items()})


@pytest.mark.parametrize("stage", [1, 2])
def test_converted_spot_gives_its_authors_numbers(spot_state, stage, monkeypatch):
    model = converted({"epoch": 3, "best_mbo_c": torch.tensor(1.0), "model": spot_state(stage)})
    results, losses = results_of(model(given.IMAGES)), []
    for order in range(9):
        monkeypatch.setattr(torch, "randint", lambda *_, order=order, **__: torch.tensor([order]))
        losses.append(model.train()(given.IMAGES).loss)
    assert_equals_stored("spot", results | {"loss_by_order": torch.stack(losses)}, f"{stage}.")
    assert model.config.model.encoder["train_blocks"] == {1: 0, 2: 2}[stage]
    assert "backbone" not in " ".join(safetensors.torch.load_file("run/model.safetensors"))


def test_spots_second_stage_gives_its_authors_guidance_and_gradients(spot_state):
    converted(spot_state(1), "runs/voc_spot")
    student = converted(spot_state(2))
    by_rows = {"train.losses.guidance.overrides": ["model.decoder.eval_orders=rows"]}
    spec = slotkit.read_config("voc_spot_stage2", by_rows).train.losses["guidance"]
    guidance, output = construct("loss", spec, student.sizes, ""), student(given.IMAGES)
    with_fixed_noise(guidance.teacher.module)
    (term,) = guidance(output, guidance.precompute(given.IMAGES, {})).values()
    (output.loss + term).backward()
    results = {"cross_entropy": term / 5e-3, "gradient_norm": gradient_norm(student)}
    assert_equals_stored("spot", results | {"prior_gradient": student.prior.slots.grad}, "2.")


def test_an_early_checkpoint_with_one_order_and_no_tuned_block_converts(spot_state):
    state = spot_state(2, tuned=())
    nine = converted(state, "nine")
    nine.decoder.eval_orders = "rows"
    state = {f"tf_{k}" if k.startswith("dec.") else k: values for k, values in state.items()}
    one = converted(state | {"bos_tokens": state["bos_tokens"][:1]})
    assert one.encoder.tuned is None
    torch.testing.assert_close(*(results_of(model(given.IMAGES)) for model in (one, nine)))


@pytest.mark.parametrize("name", ["mask_token", "encoder.mask_token", "encoder.pos_embed"])
def test_a_variant_of_spot_that_would_compute_otherwise_is_refused(spot_state, name):
    with pytest.raises(slotkit.SlotkitError, match=f"no place for 1 .* such as {name}"):
        converted(spot_state(2) | {name: torch.zeros(1)})
    assert not Path("run").exists()


def test_the_recipes_start_their_weights_as_the_authors_do(shrink):
    dinosaur, spot = (
        slotkit.Model(slotkit.read_config(recipe, shrink(recipe)))
        for recipe in ("voc_dinosaur", "voc_spot_stage2")
    )
    copies, block = dinosaur.decoder.blocks, spot.decoder.blocks[1]
    torch.testing.assert_close(copies[3].state_dict(), copies[0].state_dict())
    for values, bound in (
        (copies[0].cross_attention.to_queries.weight, math.sqrt(6 / (64 + 192))),
        (copies[0].cross_attention.to_queries.bias, 0),
        (dinosaur.grouper.update.mlp[0].bias, 0),
        (dinosaur.encoder.project.mlp[2].bias, 0),
        (spot.encoder.project.mlp[0].weight, math.sqrt(6 / 64)),
        (dinosaur.prior.log_std, math.sqrt(6 / 512)),
        (block.self_attention.to_qkv.weight, math.sqrt(6 / 128)),
        (block.self_attention.to_output.weight, math.sqrt(6 / 128 / 12)),
        (block.mlp[0].weight, math.sqrt(6 / 64)),
        (spot.grouper.update.gru.weight_ih, math.sqrt(6 / 1024)),
        (spot.prior.slots, math.sqrt(6 / 262)),
    ):
        assert values.abs().max().item() == pytest.approx(bound, rel=0.03)


def test_the_order_is_the_same_however_a_batch_is_split(tiny):
    changes = {"model.decoder.orders": 9, "train.optimizer": "adam", "train.precision": "float32"}
    changes |= {"train.steps": 3, "model.encoder.components": None}
    slotkit.train(tiny, out="whole", overrides=changes)
    slotkit.train(tiny, out="split", overrides=changes | {"train.accumulate": 2})
    assert_same_weights("whole", "split", rtol=1e-3, atol=1e-4)


def test_one_line_swaps_psa_into_both_stages_of_spot(shrink):
    swap = {"model.grouper": "psa_proj"}
    slotkit.train("voc_spot", out="runs/voc_spot", overrides=shrink("voc_spot") | swap)
    changes = shrink("voc_spot_stage2") | swap
    del changes["train.losses.guidance.teacher"]
    model = slotkit.train("voc_spot_stage2", out="second", overrides=changes).model
    assert type(model.grouper).__name__ == "PSAProj"
    assert all(parameter.isfinite().all() for parameter in model.parameters())


def test_a_teacher_without_decoder_masks_is_refused(tiny):
    guidance = {"train.losses.guidance": {"teacher": "voc_blocks", "teacher_masks": "decoder"}}
    with pytest.raises(slotkit.SlotkitError, match="no decoder that gives masks"):
        slotkit.train(tiny, out="run", overrides=guidance)
