import attrs
import pytest
import torch
import torch.nn.functional as F
from torch import distributions

import slotkit
from slotkit.layers import one_hot, to_map, to_patches, to_tokens
from slotkit_monet.loss import Mixture


def slate(grouper="sa", **options):
    encoder = {"name": "dvae", "codes": 8, "channels": 16, **options}
    decoder = {"name": "transformer", "width": 16, "layers": 2, "position_code": True}
    return slotkit.build(grouper, encoder=encoder, decoder=decoder, slot_dim=8, image_size=14)


def test_slates_loss_is_the_codes_cross_entropy_and_the_vaes_error():
    model, images = slate().eval(), torch.rand(2, 3, 16, 16)
    output = model(images)
    codes = model.encoder.vae["encoder"](to_tokens(to_patches(images, 4))).argmax(dim=-1)
    entropy = F.cross_entropy(output.decoding.reconstruction, codes.view(2, 4, 4))
    decoded = F.pixel_shuffle(
        to_map(model.encoder.vae["decoder"](F.one_hot(codes, 8) * 1.0), (4, 4)), 4
    )
    torch.testing.assert_close(output.loss, entropy + F.mse_loss(decoded, images))


@pytest.mark.parametrize("embedding", ["table", "patch"])
def test_only_its_own_error_trains_the_vae(embedding):
    model = slate("psa_proj", embedding=embedding)
    model(torch.rand(2, 3, 16, 16)).losses["reconstruction"].backward()
    assert all(parameter.grad is None for parameter in model.encoder.vae.parameters())
    assert model.encoder.embed.weight.grad.abs().sum() > 0


def test_training_draws_each_code_as_often_as_its_probability():
    encoder, images = slate().encoder, torch.rand(1, 3, 4, 4)
    encoder.vae["encoder"][-1].bias.data = torch.randn(8)
    expected = encoder.vae["encoder"](images.flatten()).softmax(dim=0)
    drawn = encoder(images.expand(20_000, -1, -1, -1)).target.mean(dim=(0, 2, 3))
    torch.testing.assert_close(drawn, expected, atol=0.012, rtol=0)


@pytest.mark.filterwarnings("ignore:.*collapsed")
@pytest.mark.parametrize(("steps", "expected"), [(1, 1.0), (3, 0.55), (7, 0.1)])
def test_the_trainer_cools_the_vae_along_a_cosine(steps, expected):
    changes = {
        "data.scenes": 50,
        "train.steps": steps,
        "model.encoder.cooling": 4,
        "model.image_size": 8,
    }
    model = slotkit.train("sprites_slate_quick", out="run", overrides=changes).model
    assert model.encoder.temperature.item() == pytest.approx(expected)


def test_cached_generation_gives_the_codes_that_teacher_forcing_would():
    model = slate().eval()
    features, grouping = model.group(torch.rand(2, 3, 14, 14))
    logits = model.decoder.generate(grouping.slots).reconstruction
    codes = to_map(one_hot(to_tokens(logits)), (4, 4))
    forced = model.decoder(grouping, attrs.evolve(features, target=codes)).reconstruction
    torch.testing.assert_close(logits, forced, atol=1e-5, rtol=1e-4)
    assert model.generate(grouping.slots).shape == (2, 3, 14, 14)


def test_one_line_swaps_psa_into_slate():
    plain, swapped = (
        slotkit.read_config("clevr_slate", o) for o in ([], ["model.grouper=psa_proj"])
    )
    assert (plain.model.grouper["name"], swapped.model.encoder) == ("sa", plain.model.encoder)
    assert slotkit.Model(swapped)(torch.rand(1, 3, 16, 16)).grouping.variances.shape == (1, 7, 192)


@pytest.fixture
def monet(small):
    grouper = {"name": "monet", "channels": 4, "levels": 2}
    parts = {"encoder": "pixels", "decoder": small("broadcast")}
    return slotkit.build(grouper, **parts, num_slots=3, slot_dim=4, image_size=8).eval()


def test_monet_breaks_a_stick_and_pays_the_latents_kl(monet):
    shares, posteriors = [], []
    monet.grouper.attention.register_forward_hook(lambda *call: shares.append(call[2].sigmoid()))
    monet.grouper.encode.register_forward_hook(lambda *call: posteriors.append(call[2]))
    output, (a, b) = monet(torch.rand(2, 3, 8, 8)), shares
    expected = torch.cat([a, (1 - a) * b, (1 - a) * (1 - b)], dim=1)
    torch.testing.assert_close(output.grouping.masks, expected)
    means, spreads = posteriors[0].chunk(2, dim=-1)
    normal = distributions.Normal(means, F.softplus(spreads) + 1e-4)
    kl = distributions.kl_divergence(normal, distributions.Normal(0, 1)).sum() / 2
    torch.testing.assert_close(Mixture()(output, {})["kl"], 0.5 * kl)


def test_the_mixture_loss_equals_torchs_distributions(monet):
    images = torch.rand(2, 3, 8, 8)
    output, stds = monet(images), torch.tensor([0.09, 0.11, 0.11])[:, None]
    attention, decoded = (
        distributions.Categorical(m.movedim(1, -1)) for m in output.masks.values()
    )
    pictures = distributions.Normal(output.decoding.layers.permute(0, 3, 4, 1, 2), stds)
    mixture = distributions.MixtureSameFamily(attention, distributions.Independent(pictures, 1))
    expected = {
        "mixture": -mixture.log_prob(images.movedim(1, -1)).sum() / 2,
        "mask_kl": 0.5 * distributions.kl_divergence(attention, decoded).sum() / 2,
    }
    torch.testing.assert_close(
        {name: Mixture()(output, {})[name] for name in expected}, expected, rtol=1e-4, atol=1e-4
    )
    with pytest.raises(slotkit.SlotkitError, match="needs the decoder broadcast or dense"):
        slotkit.train("sprites_monet_quick", out="run", overrides=["model.decoder=conv"])


def test_without_hidden_layers_the_vae_starts_as_k_means_once():
    encoder = slate(layers=0).encoder.eval()
    colours = torch.rand(5, 3)[torch.randint(5, (6, 4, 4))].permute(0, 3, 1, 2)
    images = F.interpolate(colours, scale_factor=4)
    encoder.fit([encoder.precompute(images, {})])
    encoder.fit([encoder.precompute(1 - images, {})])
    torch.testing.assert_close(encoder.to_inputs(encoder(images).target), images[..., :14, :14])


def test_a_wholly_blind_decoder_ignores_earlier_codes_in_training_alone():
    model = slate()
    model.decoder.blind = 1.0
    features, grouping = model.group(torch.rand(2, 3, 14, 14))
    other = attrs.evolve(features, target=features.target.roll(1, dims=1))
    for training in (True, False):
        a, b = (
            model.decoder.train(training)(grouping, f).reconstruction for f in (features, other)
        )
        assert torch.equal(a, b) == training


def test_monet_has_its_gradients_in_bfloat16_when_a_map_shrinks_to_one_cell():
    model, norms = slotkit.build("sprites_monet_quick", image_size=8).eval(), []
    images = torch.rand(8, 3, 8, 8)
    for is_mixed in (False, True, True):
        model.zero_grad()
        with torch.autocast("cpu", enabled=is_mixed):
            model(images).slots.square().sum().backward()
        norms.append(torch.stack([p.grad.norm() for p in model.grouper.parameters()]).norm().item())
    assert norms[1:] == pytest.approx([norms[0]] * 2, rel=0.2)
