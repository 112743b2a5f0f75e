import copy

import pytest
import torch
from torch import nn

import slotkit
from helpers import assert_same_values_and_gradients
from slotkit_encoders.int8 import Int8Linear

pytestmark = pytest.mark.skipif(not torch.cpu._is_avx2_supported(), reason="needs AVX2")


def error(ours, exact):
    return ((ours.float() - exact).norm() / exact.norm()).item()


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(
    "shape", [torch.nn.functional.gelu, lambda x: 1e4 * x, lambda x: x + 5, torch.ones_like]
)
def test_a_layer_is_close_to_its_floats_whatever_the_range(shape, bias):
    linear, values = nn.Linear(256, 64, bias).requires_grad_(False), shape(torch.randn(2, 9, 256))
    assert error(Int8Linear(linear)(values), linear(values)) < 0.02


def test_zeros_give_the_bias_and_the_greatest_products_do_not_overflow():
    linear = nn.Linear(256, 64).requires_grad_(False)
    linear.weight.fill_(1)
    values = torch.tensor([[0.0] * 256, [0.0] + [1.0] * 255])
    torch.testing.assert_close(Int8Linear(linear)(values), linear(values), rtol=1e-3, atol=1e-4)


def test_a_vit_is_close_ignores_its_batch_follows_edits_and_can_still_be_copied(tiny_dino):
    encoder, images = slotkit.build("psa", encoder=tiny_dino).encoder, torch.rand(3, 3, 64, 64)

    def tokens(encoder, images, precision="int8"):
        return encoder.precompute(images, {"precision": precision})["tokens"]

    assert 0 < error(tokens(encoder, images), tokens(encoder, images, "float32")) < 0.02
    assert error(tokens(encoder, images[:1]), tokens(encoder, images)[:1]) < 1e-3
    encoder.backbone.module.blocks[0].mlp.fc2.weight.mul_(-30)
    assert error(tokens(encoder, images), tokens(encoder, images, "float32")) < 0.05
    assert torch.equal(tokens(copy.deepcopy(encoder), images), tokens(encoder, images))


@pytest.mark.filterwarnings("ignore:.*collapsed")
def test_a_score_names_the_precision_only_where_it_applies(tiny, voc):
    model = slotkit.Model(
        slotkit.read_config(tiny, ["model.encoder.components=64", "eval.precision=int8"])
    )
    model.encoder.components = None
    assert "frozen encoder in int8" in slotkit.evaluate(model).caption
    assert slotkit.evaluate("voc_blocks", voc).precision == "float32"


@pytest.mark.parametrize(("precision", "limit"), [("float32", 1e-5), ("bfloat16", 0.02)])
def test_packed_blocks_give_timms_tokens_and_follow_edits(precision, limit, tiny_dino):
    encoder, images = slotkit.build("psa", encoder=tiny_dino).encoder, torch.rand(3, 3, 64, 64)
    for _ in range(2):
        with torch.no_grad():
            for values in encoder.backbone.module.blocks.parameters():
                values += 0.05 * torch.randn_like(values)
            packed = encoder.precompute(images, {"precision": precision})["tokens"]
            assert error(packed, encoder.precompute(images, {})["tokens"]) < limit


@pytest.mark.parametrize("causal", [False, True])
def test_attention_in_bfloat16_is_close_to_float32_with_its_gradients(causal):
    given = torch.randn(3, 2, 600, 4, 16, requires_grad=True)
    ours, exact = (slotkit.layers.attention(*x, causal=causal) for x in (given.bfloat16(), given))
    assert error(ours, exact) < 0.02
    assert error(*(torch.autograd.grad(x.square().sum(), given)[0] for x in (ours, exact))) < 0.03


@pytest.mark.parametrize("count", [50, 9000])
def test_products_with_few_or_many_points_have_plain_values_and_gradients(count):
    given = [torch.randn(2, n, 4, dtype=torch.float64, requires_grad=True) for n in (count, 3)]
    points, rows = given
    products = slotkit.products.Products(points, 3, 2)
    fast, plain = products.pool(products.project(rows).tanh()), (rows @ points.mT).tanh() @ points
    assert_same_values_and_gradients([fast], [plain], given)
