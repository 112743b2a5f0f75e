"""Which weights and which of timm's ViTs the encoder takes."""

import functools
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torch.nn.functional as F
from PIL import Image

import slotkit
from helpers import randomised
from slotkit_diffusion.calibration import calibrate
from slotkit_encoders import layers
from slotkit_encoders.backbone import Backbone

AUGREG = "vit_tiny_patch16_224.augreg_in21k"
CREATE = timm.create_model
TINY = {"embed_dim": 24, "depth": 2, "num_heads": 2}


@pytest.fixture(autouse=True)
def tiny_vits(monkeypatch):
    monkeypatch.setattr(timm, "create_model", functools.partial(CREATE, **TINY))


def saved(name, path="weights.safetensors", **options):
    vit = randomised(timm.create_model(name, **options)).float().eval()
    safetensors.torch.save_file(vit.state_dict(), path)
    return vit, Path(path)


def encoder_of(name, weights, **options):
    spec = {"name": "dino", "model": name, "weights": weights, "project": False, **options}
    return slotkit.build("psa", encoder=spec, decoder=None).encoder


def assert_holds(backbone, vit):
    expected = {key: x for key, x in vit.state_dict().items() if not key.startswith("head")}
    torch.testing.assert_close(backbone.module.state_dict(), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        ({"patch_size": 8}, "another patch size"),
        ({"patch_size": 8, "img_size": 112}, "another patch size"),
        ({"img_size": 384}, "grid of positions"),
        ({"depth": 3}, r"hold blocks\.2"),
        ({"init_values": 0.1}, r"hold blocks\.0\.ls"),
        ({"qk_norm": True}, r"hold blocks\.0\.attn\.[qk]_norm"),
        ({"qkv_bias": False}, r"lack blocks\.0\.attn\.qkv\.bias"),
        ({"in_chans": 1}, "size mismatch"),
    ],
)
def test_weights_of_another_model_are_refused(other, reason):
    with pytest.raises(slotkit.SlotkitError, match=reason):
        Backbone("test_vit", saved("test_vit", **other)[1])


def test_register_tokens_are_neither_dropped_nor_made_up():
    names = "vit_small_patch14_dinov2", "vit_small_patch14_reg4_dinov2"
    for made, named in (names, names[::-1]):
        with pytest.raises(slotkit.SlotkitError, match="another model"):
            Backbone(named, saved(made)[1])


@pytest.mark.parametrize("kind", ["safetensors", "checkpoint"])
def test_a_file_loads_by_its_content_through_the_hubs_link(kind):
    vit, blob = saved(AUGREG, "0123abcd")
    if kind == "checkpoint":
        state = {f"module.{key}": value for key, value in vit.state_dict().items()}
        torch.save({"model": state | {"decoder.weight": torch.ones(1)}}, blob)
    Path("model.safetensors").symlink_to(blob)
    assert_holds(encoder_of(AUGREG, "model.safetensors").backbone, vit)


def test_what_follows_the_blocks_may_differ():
    vit, path = saved(AUGREG, global_pool="avg", num_classes=3)
    assert torch.equal(Backbone(AUGREG, path).module.pos_embed, vit.pos_embed)


def test_googles_npz_is_held_to_its_patch_size_too():
    np.savez("patch8.npz", **{"embedding/kernel": np.zeros((8, 8, 3, 24), np.float32)})
    with pytest.raises(slotkit.SlotkitError, match="another patch size"):
        Backbone(AUGREG, Path("patch8.npz"))


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_nothing_in_a_weights_file_is_run():
    torch.save({"cls_token": MakesAFolder()}, "weights.pth")
    with pytest.raises(slotkit.SlotkitError, match="Cannot load"):
        Backbone(AUGREG, Path("weights.pth"))
    with pytest.raises(slotkit.SlotkitError, match="Cannot load"):
        slotkit.fid("sprites_sa_quick", weights="weights.pth", overrides=["data.scenes=4"])
    torch.save({"cls_token": MakesAFolder()}, "weights.pth", _use_new_zipfile_serialization=False)
    with pytest.raises(slotkit.SlotkitError, match=r"PyTorch 1\.6 or later"):
        Backbone(AUGREG, Path("weights.pth"))
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("name", "prefix"),
    [
        ("vit_base_patch16_rpn_224", 0),
        ("deit_tiny_patch16_224", 1),
        ("deit_tiny_distilled_patch16_224", 2),
        ("deit3_small_patch16_224", 1),
    ],
)
def test_outputs_keys_and_salience_are_timms(name, prefix):
    (vit, path), images, seen = saved(name), torch.rand(2, 3, 224, 224), []
    for module in (vit.blocks[-1].attn.qkv, vit.blocks[-1]):
        module.register_forward_hook(lambda _, __, result: seen.append(result))
    mean, std = (torch.tensor(vit.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    vit((images - mean) / std)
    (queries, keys, _), backbone = seen[0].chunk(3, dim=-1), Backbone(name, path)
    torch.testing.assert_close(backbone.output(images, 2, {}), seen[1][:, prefix:])
    torch.testing.assert_close(backbone.keys(images, 2, {}), keys[:, prefix:])
    if prefix:
        queries, keys = (x.unflatten(-1, (2, 12)) for x in (queries[:, 0], keys[:, prefix:]))
        attention = F.softmax(torch.einsum("bhe,bnhe->bhn", queries, keys) / 12**0.5, dim=-1)
        torch.testing.assert_close(backbone.salience(images, {}), 196 * attention.mean(dim=1))


@pytest.mark.parametrize(
    ("name", "options"), [("vit_small_patch16_18x2_224", {}), (AUGREG, {"qk_norm": True})]
)
def test_other_blocks_give_outputs_but_no_keys(name, options, monkeypatch, tmp_path):
    monkeypatch.setattr(timm, "create_model", functools.partial(CREATE, **TINY, **options))
    path, images = saved(name)[1], torch.rand(1, 3, 224, 224)
    with pytest.raises(slotkit.SlotkitError, match="cannot read its keys"):
        encoder_of(name, path, layers=[{"keys": True}])
    with pytest.raises(slotkit.SlotkitError, match="or its salience"):
        encoder_of(name, path, salience=True)(images)
    Image.radial_gradient("L").save("photo.png")
    spec = {"name": "dino", "model": name, "weights": path, "layers": [{"centre": 1.0}]}
    calibrate(
        {"model": {"encoder": spec, "grouper": "psa", "image_size": 32}}, data=".", out="made"
    )
    encoder = encoder_of(name, path, layers=[{"centre": 1.0}], means="made/calibration.safetensors")
    assert encoder(images).tokens.shape == (1, 196, 24)


def test_a_name_without_its_tag_finds_what_ships_for_timms_default(monkeypatch, tmp_path):
    name, mean, projection = "vit_small_patch14_dinov2", torch.randn(24), torch.randn(24, 5)
    shipped = {"output.2": mean, "output.2*1": projection}
    safetensors.torch.save_file(shipped, f"{name}.lvd142m.safetensors")
    monkeypatch.setattr(layers, "SHIPPED_MEANS", tmp_path)
    monkeypatch.setattr(layers, "SHIPPED_PROJECTIONS", tmp_path)
    found = encoder_of(name, saved(name)[1], layers=[{"centre": 1.0}], projection=True).layers
    assert torch.equal(found.offsets[0], mean) and torch.equal(found.projection, projection)
