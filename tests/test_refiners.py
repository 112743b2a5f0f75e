import json

import torch

import oracles
from slotkit.metrics.labels import to_labels
from slotkit_refiners.edges import Edges


def test_edges_equals_averaging_each_pixel_in_a_loop():
    image, masks = torch.rand(3, 7, 9).double(), torch.randn(3, 7, 9).double().softmax(dim=0)
    settings = {"iterations": 3, "dilations": (1, 4), "tolerance": 0.5}
    ours = Edges(**settings, smoothing=0)(image[None], masks[None])[0]
    torch.testing.assert_close(ours, oracles.refined(image, masks, **settings))


def test_a_coarse_mask_snaps_to_the_outline():
    inside = (torch.arange(64) - 31.5).square()[:, None] + (torch.arange(64) - 28).square() < 400
    image = (0.2 + 0.6 * inside + 0.02 * torch.randn(3, 64, 64))[None]
    coarse = torch.nn.functional.avg_pool2d(inside.float()[None, None], 8).round()
    coarse = torch.cat([1 - coarse, coarse], dim=1)
    before, after = (
        (to_labels(masks, (64, 64))[0] != inside).sum()
        for masks in (coarse, Edges()(image, coarse))
    )
    assert after < before / 5


def test_a_speck_of_an_objects_colour_gets_no_label_of_its_own():
    image = torch.zeros(1, 3, 32, 32)
    image[..., :16] = image[..., 10, 20] = 1
    masks = torch.tensor([[1.0, 0.0], [0.0, 1.0]]).view(1, 2, 1, 2)
    speckled, clean = (Edges(smoothing=s)(image, masks).argmax(dim=1)[0] for s in (0, 2))
    assert (speckled[10, 20], clean[10, 20], clean[10, 14], clean[10, 17]) == (0, 1, 0, 1)


def test_eval_refines_only_when_asked_and_always_says_which(cli, voc):
    plain, refined = (
        json.loads(cli("eval", "voc_blocks", "--data", voc, "--json", *flag)[1])
        for flag in ((), ("--refine",))
    )
    assert plain["protocol"]["refine"] is False
    assert refined["protocol"]["refine"]["name"] == "edges"
    assert refined["scores"]["attention"]["mbo_i"] > plain["scores"]["attention"]["mbo_i"]
    assert "unrefined" in cli("eval", "voc_blocks", "--data", voc)[1]


def test_empty_masks_stay_empty_and_change_no_other():
    images, masks = torch.rand(2, 3, 12, 16), torch.rand(2, 4, 3, 4) / 4
    masks[0, 1], masks[1] = 0, 0
    refined = Edges()(images, masks)
    assert not refined[0, 1].any() and not refined[1].any()
    assert torch.equal(refined[:1, [0, 2, 3]], Edges()(images[:1], masks[:1, [0, 2, 3]]))
