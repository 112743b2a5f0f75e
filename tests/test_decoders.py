import attrs
import pytest
import torch
import torch.nn.functional as F

import oracles
import slotkit
from helpers import assert_same_values_and_gradients, features_of, randomised
from slotkit.layers import to_tokens
from slotkit_decoders.convolutional import BroadcastDecoder
from slotkit_decoders.mlp import MLPDecoder
from slotkit_decoders.transformer import TransformerDecoder

GRID = (3, 4)
SIZES = {"slot_dim": 6, "target_dim": 8, "target_grid": GRID, "target_kind": "tokens"}


@pytest.fixture
def scene():
    slots = torch.randn(2, 3, 6, dtype=torch.float64, requires_grad=True)
    features = features_of(torch.randn(2, 12, 8, dtype=torch.float64), GRID)
    return slotkit.Grouping(slots=slots, masks=torch.empty(0)), features


def assert_equals_oracle(decoder, grouping, features, expected):
    ours = decoder(grouping, features)
    assert_same_values_and_gradients(
        (to_tokens(ours.reconstruction), ours.masks.flatten(2)),
        expected,
        [grouping.slots, *decoder.parameters()],
    )


def test_mlp_equals_decoding_each_slot_in_full(scene):
    decoder = randomised(MLPDecoder(**SIZES, hidden_dim=16))
    assert_equals_oracle(decoder, *scene, oracles.mlp_decoder(decoder, scene[0].slots, GRID))


def test_transformer_equals_torchs_multi_head_attention(scene):
    decoder = randomised(TransformerDecoder(**SIZES, layers=2, heads=2))
    expected = oracles.transformer_decoder(decoder, scene[0].slots, scene[1].tokens)
    assert_equals_oracle(decoder, *scene, expected)


def test_reading_masks_are_the_next_steps_and_change_no_prediction(scene):
    predicting, reading = (
        TransformerDecoder(**SIZES, position_code=True, masks=masks).double()
        for masks in ("predicting", "reading")
    )
    reading.load_state_dict(predicting.state_dict())
    early, late = predicting(*scene), reading(*scene)
    torch.testing.assert_close(late.reconstruction, early.reconstruction)
    torch.testing.assert_close(late.masks.flatten(2)[..., :-1], early.masks.flatten(2)[..., 1:])


def test_sampled_positions_estimate_the_whole_error(scene):
    decoder = randomised(MLPDecoder(**SIZES, hidden_dim=16, sample=6))
    sampled = torch.stack([decoder(*scene).losses["reconstruction"] for _ in range(300)])
    whole = F.mse_loss(decoder.eval()(*scene).reconstruction, scene[1].target)
    assert sampled.std() > 0
    assert sampled.mean().item() == pytest.approx(whole.item(), rel=0.02)


@pytest.mark.parametrize("masks", ["predicting", "reading"])
@pytest.mark.parametrize(("kind", "grid"), [("tokens", GRID), ("pixels", (20, 18))])
def test_generation_is_a_fixed_point_of_teacher_forcing(scene, kind, grid, masks):
    sizes = SIZES | {"target_kind": kind, "target_grid": grid, "masks": masks}
    decoder = randomised(TransformerDecoder(**sizes, width=8, layers=2, position_code=True))
    generated = decoder.generate(scene[0].slots)
    forced = decoder(scene[0], attrs.evolve(scene[1], target=generated.reconstruction))
    torch.testing.assert_close(forced.reconstruction, generated.reconstruction)
    torch.testing.assert_close(forced.masks, generated.masks)


def test_broadcast_is_a_mixture_of_slots_decoded_alone():
    decoder = BroadcastDecoder(slot_dim=6, target_dim=3, target_grid=(35, 35), channels=8)
    slots = torch.randn(2, 3, 6)
    alone = torch.stack([decoder.generate(slot).reconstruction for slot in slots.split(1, 1)], 1)
    together = decoder.generate(slots)
    assert together.reconstruction.shape == (2, 3, 35, 35)
    torch.testing.assert_close(together.reconstruction, (together.masks[:, :, None] * alone).sum(1))


@pytest.mark.parametrize("name", ["mlp", "broadcast", "dense"])
def test_an_additive_decoder_gives_the_same_in_chunks(name, small, monkeypatch):
    model = slotkit.build("psa", encoder="pixels", decoder=small(name), image_size=16)
    slots, active = torch.randn(3, 4, 5), torch.arange(4) < torch.tensor([[1], [4], [2]])
    whole = attrs.asdict(model.decoder.generate(slots, active))
    monkeypatch.setattr(slotkit.layers, "_CHUNK_VALUES", 1)
    torch.testing.assert_close(attrs.asdict(model.decoder.generate(slots, active)), whole)
