"""Other processors, devices and limits than those of the machine that runs the tests."""

import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import slotkit
from slotkit._utils import devices

pytestmark = pytest.mark.filterwarnings("ignore:At step.*collapsed")


@pytest.mark.parametrize("has_bfloat16", [False, True])
def test_scores_are_in_float32_on_any_processor(tiny, has_bfloat16, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bfloat16)
    monkeypatch.setattr("slotkit_encoders.int8.Int8Linear", None)
    exact = slotkit.evaluate(tiny, overrides=["eval.precision=float32", "train.precision=float32"])
    monkeypatch.setenv("SLOTKIT_CACHE", "another")
    report = slotkit.evaluate(tiny)
    assert (report.precision, report.scores) == ("float32", exact.scores)
    assert (
        slotkit.compare(
            [slotkit.train(tiny, out="run", overrides=["train.steps=0"]).folder]
        ).precision
        == "float32"
    )


@pytest.fixture
def mac(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("mps"))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 1)
    monkeypatch.setattr(torch.accelerator, "current_stream", lambda: torch.Stream("cpu"))


def test_the_key_device_chooses_the_cpu_beside_an_accelerator_and_is_not_stored(tiny, mac, voc):
    assert devices.best_device().type == "mps"
    slotkit.train(tiny, out="run", overrides=["device=cpu"])
    assert slotkit.evaluate("run", overrides=["device=cpu"]).ids
    slotkit.segment(voc / "JPEGImages/val_0.jpg", out="out", model="run", overrides=["device=cpu"])
    assert slotkit.read_config("run").device == "auto"


def test_only_the_training_devices_generator_is_forked(monkeypatch):
    calls = []
    monkeypatch.setattr(torch.random, "fork_rng", lambda *given, **named: calls.append(named))
    devices.forked_generators(torch.device("mps"))
    assert calls == [{"device_type": "mps"}]


def test_several_processes_on_a_mac_take_the_cpu(mac, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert devices.best_device().type == "cpu"


@pytest.mark.parametrize(("device", "message"), [("cuda:99", "not find"), ("gpu", "cannot be")])
def test_a_device_that_is_not_there_is_refused(device, message):
    with pytest.raises(slotkit.SlotkitError, match=message):
        slotkit.train("sprites_demo", out="run", overrides={"device": device})


@pytest.mark.parametrize("verb", ["train voc_psa_quick --out run", "eval voc_blocks"])
def test_running_out_of_memory_gets_a_remedy(verb, cli, shrink, monkeypatch):
    monkeypatch.setattr(
        slotkit.Model, "group", lambda *_, **__: torch.empty(2**60, dtype=torch.uint8)
    )
    changes = [f"{key}={value}" for key, value in shrink(verb.split()[1]).items()]
    status, _, errors = cli(*verb.split(), *changes)
    assert (status, "The memory ran out. Lower" in errors) == (1, True)


def test_an_array_is_refused_with_the_remedy():
    with pytest.raises(slotkit.SlotkitError, match=r"not ndarray.*model\.segment"):
        slotkit.load("voc_blocks")(np.zeros((1, 3, 8, 8), np.float32))


def test_segment_leaves_each_modules_mode_as_it_was_even_from_threads():
    model, seen = slotkit.build("psa", encoder="cnn", slot_dim=8, image_size=8), []
    model.encoder.eval()
    before, both, first_is_done = (
        [m.training for m in model.modules()],
        threading.Barrier(2),
        threading.Event(),
    )

    def meet(module, _):
        both.wait(60)
        if threading.current_thread() is later:
            first_is_done.wait(60)
        seen.append(module.training)

    model.prior.register_forward_pre_hook(meet)
    later = threading.Thread(target=model.segment, args=[torch.rand(3, 8, 8)])
    later.start()
    model.segment(torch.rand(3, 8, 8))
    first_is_done.set()
    later.join()
    assert seen == [False, False]
    assert [module.training for module in model.modules()] == before


def test_eval_warns_if_one_slot_takes_every_image(voc):
    psa = {"name": "psa", "variance_floor": 1000.0, "iterations": 10}
    Path("flat.toml").write_text(
        slotkit.read_config("voc_blocks", {"model.grouper": psa}).to_toml()
    )
    with pytest.warns(slotkit.SlotkitWarning, match="collapsed: one slot takes the whole image"):
        slotkit.evaluate("flat.toml", voc, overrides=["model.image_size=16"])
