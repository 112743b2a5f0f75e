import os
import shutil
import subprocess
import sys
import threading

import pytest
import safetensors.torch
import torch

import slotkit
from helpers import snapshot
from slotkit._utils.code_hashes import code_hash
from slotkit.data.cache import cache_folder
from slotkit.data.loader import BatchLoader
from slotkit.data.splits import open_dataset

CROPS = [(0, 0), (1, 0), (0, 1)]


def feeder(source, *overrides, precision="float32", keep=True):
    config = slotkit.read_config(source, overrides)
    stages = {"encoder": slotkit.Model(config).encoder}
    return BatchLoader(
        open_dataset(config, None), stages, precision, torch.device("cpu"), keep=keep
    )


def assert_is_fresh(source, *overrides, **settings):
    cached, fresh = (feeder(source, *overrides, **settings, keep=keep) for keep in (True, False))
    cached.fill(CROPS)
    cached, fresh = cached(CROPS), fresh(CROPS)
    assert torch.equal(cached.inputs, fresh.inputs)
    torch.testing.assert_close(cached.precomputed, fresh.precomputed)


def test_a_filled_cache_spares_the_encoder_for_any_seed_or_head(tiny, monkeypatch):
    feeder(tiny).fill(CROPS)
    monkeypatch.setattr("timm.layers.PatchEmbed.forward", None)
    batch = feeder(tiny, "seed=1", "model.slot_dim=8")(CROPS)
    assert batch.precomputed["encoder"]["tokens"].shape == (3, 16, 64)


def test_another_size_or_precision_is_never_reused(tiny):
    assert_is_fresh(tiny)
    assert_is_fresh(tiny, "model.image_size=32")
    assert_is_fresh(tiny, precision="bfloat16")
    assert_is_fresh(tiny, precision="int8")


def test_other_weights_at_the_same_path_are_never_reused(tiny):
    path = shutil.copy(tiny["model"]["encoder"]["weights"], "vit.safetensors")
    assert_is_fresh(tiny, f"model.encoder.weights={path}")
    changed = {key: 2 * value for key, value in safetensors.torch.load_file(path).items()}
    safetensors.torch.save_file(changed, path)
    assert_is_fresh(tiny, f"model.encoder.weights={path}")


def test_weights_changed_in_memory_are_never_reused(tiny):
    encoder = slotkit.Model(slotkit.read_config(tiny)).encoder
    before = encoder.identity()
    encoder.backbone.load_state_dict({k: 2 * v for k, v in encoder.backbone.state_dict().items()})
    assert encoder.identity() != before


def test_a_changed_image_is_never_reused_even_with_its_old_date(tiny, voc):
    assert_is_fresh(tiny)
    path = voc / "JPEGImages" / "trainaug_0.jpg"
    old = path.stat()
    shutil.copy(voc / "JPEGImages" / "val_0.jpg", path)
    os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))
    assert_is_fresh(tiny)


def test_cut_or_deleted_entries_are_computed_again(tiny):
    assert_is_fresh(tiny)
    for number, path in enumerate(list(cache_folder().rglob("*.safetensors"))):
        os.truncate(path, 500) if number % 2 else path.unlink()
    assert_is_fresh(tiny)


def test_the_size_is_announced_and_a_small_disk_refused(tiny, monkeypatch, capsys):
    usage = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(slotkit.SlotkitError, match="no room"):
        feeder(tiny).fill(CROPS)
    assert "Caching 3 crops (49." in capsys.readouterr().err


def test_the_cache_is_found_and_cleared_and_a_users_files_in_it_stay(tiny, cli):
    feeder(tiny).fill(CROPS)
    size = sum(map(len, snapshot(cache_folder()).values()))
    theirs = [cache_folder() / name for name in ("notes.txt", "inputs/model.safetensors")]
    for path in theirs:
        path.write_text("mine")
    assert slotkit.cache_size() == size
    assert str(cache_folder()) in cli("cache")[1]
    assert "holds 0 bytes" in cli("cache", "--clear")[1]
    assert set(snapshot(cache_folder())) == set(theirs)
    assert_is_fresh(tiny)


@pytest.mark.parametrize("is_random", [False, True])
def test_batches_are_read_ahead_unless_the_data_set_draws_from_torchs_generator(is_random):
    threads, third_is_read = [], threading.Event()

    class Levels(slotkit.Dataset):
        ids = "abcdef"

        def inputs(self, indices, views):
            threads.append(threading.current_thread())
            if indices == (2,):
                third_is_read.set()
            with torch.random.fork_rng():
                torch.rand(is_random * 1)
            return torch.full((1, 3, 2, 2), float(indices[0]))

    loader = BatchLoader(Levels(), {}, "float32", torch.device("cpu"), keep=False)
    batches = loader.ahead([(index, 0)] for index in range(6))
    levels = [next(batches).inputs.mean() for _ in range(2)]
    assert is_random or third_is_read.wait(60)
    assert [*levels, *(batch.inputs.mean() for batch in batches)] == [0, 1, 2, 3, 4, 5]
    assert (set(threads) == {threading.main_thread()}) == is_random


def test_annotations_do_not_bring_a_classs_state_into_its_hash():
    class Counting(torch.nn.Module):
        calls: int = 0
        helper: DefinedLater

        def forward(self):
            Counting.calls += 1

    before = code_hash([Counting])

    class DefinedLater: ...

    Counting()()
    assert Counting.__annotations__["helper"] is DefinedLater
    assert code_hash([Counting]) == before


def test_every_parts_code_has_the_same_hash_in_another_process():
    script = """
from slotkit._utils.code_hashes import code_hash
from slotkit.registry import installed
for entry in installed().entries:
    if isinstance(part := entry.load(), type):
        print(entry.name, code_hash([part]))
"""
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}, text=True
        ).splitlines()
        for seed in "12"
    )
    assert any(line.startswith("dino ") for line in first)
    assert first == second
