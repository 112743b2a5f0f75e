"""A training step of `voc_spot` beside SPOT's own code, and loading beside torchvision's."""

import argparse
import itertools
import sys
from functools import partial

import timm
import torch
from torchvision.io import decode_jpeg, read_file
from torchvision.transforms import v2

import slotkit
from slotkit._utils.devices import choose_precision, spare_memory
from slotkit.data.loader import BatchLoader
from slotkit.training.objective import Objective
from slotkit.training.stepper import Stepper
from timing import DEVICE, Race

BATCH_SIZE = 8 if DEVICE.type == "cpu" else 64
LOADED_PHOTOS = 64
SPOT_SETTINGS = {
    **{"which_encoder": "dino_vitb16", "encoder_final_norm": False, "finetune_blocks_after": 100},
    **{"img_channels": 3, "image_size": 224, "max_tokens": 196, "pos_channels": 4},
    **{"num_slots": 6, "num_iterations": 3, "slot_size": 256, "mlp_hidden_size": 1024},
    **{"truncate": "bi-level", "init_method": "embedding", "use_slot_proj": True, "cappa": -1},
    **{"dec_type": "transformer", "num_dec_blocks": 4, "num_heads": 6, "num_cross_heads": 6},
    **{"dropout": 0.0, "train_permutations": "random", "eval_permutations": "standard"},
}


def slotkit_step(dataset, precision, is_cached):
    """A step that reads its own crops, and encodes them unless they are cached."""
    config = slotkit.read_config("voc_spot", {"train.batch_size": BATCH_SIZE})
    objective, room = Objective(slotkit.Model(config)).to(DEVICE), spare_memory(DEVICE)
    parts, stepper = objective.precomputing(), Stepper(objective, precision)
    loader = BatchLoader(dataset, parts, precision, DEVICE, keep=is_cached, room=room)
    views, steps = itertools.repeat(0) if is_cached else itertools.count(1), itertools.count()
    batches = loader.ahead([(index, view) for index in range(BATCH_SIZE)] for view in views)

    def step():
        losses, _ = stepper.backward(next(steps), [next(batches)])
        losses["loss"].item()
        stepper.update()

    return step


def spot_step(precision):
    """Its images are already in memory. timm's ViT stands in for DINO's own, which is no faster."""
    from spot import SPOT

    vit = timm.create_model("vit_base_patch16_224.dino")
    vit.prepare_tokens = lambda images: vit._pos_embed(vit.patch_embed(images))
    model = SPOT(vit, argparse.Namespace(**SPOT_SETTINGS)).to(DEVICE)
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 1e-5)
    images = torch.rand(BATCH_SIZE, 3, 224, 224, device=DEVICE)

    def step():
        optimizer.zero_grad()
        with torch.autocast(DEVICE.type, torch.bfloat16, precision == "bfloat16"):
            loss = model(images)[0]
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.3, torch.inf)
        optimizer.step()

    return step


def step_races(dataset, spot_folder):
    sys.path.append(spot_folder)
    cases = [("float32", "float32", False, 2), ("float32", "float32", True, 3)]
    if choose_precision("auto", DEVICE) == "bfloat16":
        cases += [("bfloat16", "bfloat16", False, 2), ("bfloat16", "float32", False, None)]
        cases += [("bfloat16", "bfloat16", True, 3), ("bfloat16", "float32", True, 5)]
    for ours, theirs, is_cached, target in cases:
        work = f"A step {'with cached tokens' if is_cached else 'on fresh crops'}, {ours}"
        baseline = {f"SPOT, {theirs}": spot_step(theirs)}
        yield Race(work, target, slotkit_step(dataset, ours, is_cached), baseline)


def loading_races(dataset):
    resize = v2.Resize(224, v2.InterpolationMode.BICUBIC)
    crop = v2.Compose([resize, v2.RandomCrop(224), v2.RandomHorizontalFlip()])
    indices = range(min(LOADED_PHOTOS, len(dataset)))

    def theirs():
        files = (read_file(dataset.paths[index]) for index in indices)
        return torch.stack([crop(decode_jpeg(file, mode="RGB")) for file in files])

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    ours = partial(dataset.inputs, indices, [1] * len(indices))
    yield Race("Loading a crop, on one core", 2, ours, {"torchvision": theirs}, len(indices))
    torch.set_num_threads(threads)
