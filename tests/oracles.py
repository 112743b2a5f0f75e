"""Each method as its paper writes it: slow, and the measure of the fast code."""

import itertools
import math

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score
from torch import nn


def psa(keys, values, means, query_weights, iterations, floor, temperature=1.0):
    """Algorithm 1 of Kori et al., by broadcasting to B N K S."""
    weights = torch.full_like(means[..., 0], 1 / means.shape[1])
    variances = torch.ones_like(means)
    keys, values = keys[:, :, None], values[:, :, None]
    for _ in range(iterations):
        queries, spread = (means @ query_weights.T)[:, None], variances[:, None]
        log_normal = -0.5 * (torch.log(2 * math.pi * spread) + (keys - queries) ** 2 / spread)
        attention = (weights.log()[:, None] + log_normal.sum(-1) / temperature).softmax(dim=2)
        shares = (attention / attention.sum(dim=1, keepdim=True))[..., None]
        means = (shares * values).sum(dim=1)
        variances = (shares * (values - means[:, None]) ** 2).sum(dim=1) + floor
        weights = attention.mean(dim=1)
    return means, variances, weights, attention.mT


def slot_attention(sa, tokens, slots):
    """Algorithm 1 of Locatello et al., with the weights of `sa`."""
    tokens, start = sa.norm_tokens(tokens), slots
    keys, values = (p(tokens).unflatten(-1, (sa.heads, -1)) for p in (sa.to_keys, sa.to_values))
    for iteration in range(sa.iterations):
        if iteration == sa.iterations - 1 and sa.gradient != "full":
            slots = slots.detach() + (start - start.detach()) * (sa.gradient == "bilevel")
        queries = sa.to_queries(sa.norm_slots(slots)).unflatten(-1, (sa.heads, -1))
        logits = torch.einsum("bnhs,bkhs->bnkh", keys, queries) / math.sqrt(keys.shape[-1])
        attention = logits.flatten(2).softmax(dim=2).view_as(logits)
        shares = (attention + 1e-8) / (attention + 1e-8).sum(dim=1, keepdim=True)
        updates = torch.einsum("bnkh,bnhs->bkhs", shares, values).flatten(2)
        slots = sa.update.gru(updates.flatten(0, 1), slots.flatten(0, 1)).view_as(slots)
        slots = slots + sa.update.mlp(sa.update.norm(slots))
    return slots, attention.sum(-1).mT


def mlp_decoder(decoder, slots, grid):
    """Every slot decoded in full at every position, and only then mixed."""
    hidden = slots[:, :, None] + decoder.positions(grid)
    for layer in (decoder.first, *decoder.hidden):
        hidden = layer(hidden).relu()
    masks = decoder.to_alpha(hidden).softmax(dim=1)
    return (masks * decoder.to_target(hidden)).sum(dim=1), masks[..., 0]


def transformer_decoder(decoder, slots, target):
    """Pre-norm layers made of torch's own multi-head attention."""

    def attend(layer, queries, memory, in_weights, mask=None):
        queries, memory = queries.transpose(0, 1), memory.transpose(0, 1)
        output, weights = F.multi_head_attention_forward(
            *(queries, memory, memory, queries.shape[-1], layer.heads, in_weights, None),
            *(None, None, False, 0.0, layer.to_output.weight, None),
            attn_mask=mask,
        )
        return output.transpose(0, 1), weights

    causal = nn.Transformer.generate_square_subsequent_mask(target.shape[1], dtype=target.dtype)
    start = decoder.start.expand(len(target), 1, -1)
    x = decoder.embed_tokens(torch.cat([start, target[:, :-1]], dim=1))
    slots = decoder.embed_slots(slots)
    for block in decoder.blocks:
        own, cross, normed = block.self_attention, block.cross_attention, block.norm_self(x)
        x = x + attend(own, normed, normed, own.to_qkv.weight, causal)[0]
        in_weights = torch.cat([cross.to_queries.weight, cross.to_kv.weight])
        update, masks = attend(cross, block.norm_cross(x), slots, in_weights)
        x = x + update
        x = x + block.mlp(block.norm_mlp(x))
    return decoder.to_target(x), masks.mT


def torch_decoder_layer(block, hidden, slots, heads):
    """`nn.TransformerDecoderLayer`, which DINOSAUR's authors stack, with the weights of `block`."""
    width, own, cross = hidden.shape[-1], block.self_attention, block.cross_attention
    layer = nn.TransformerDecoderLayer(
        width, heads, 4 * width, 0.0, batch_first=True, norm_first=True, device="meta"
    )
    modules = {"norm1": block.norm_self, "norm2": block.norm_cross, "norm3": block.norm_mlp}
    modules |= {"self_attn.out_proj": own.to_output, "multihead_attn.out_proj": cross.to_output}
    modules |= {"linear1": block.mlp[0], "linear2": block.mlp[2]}
    weights = {}
    for key in ("weight", "bias"):
        weights |= {f"{name}.{key}": getattr(module, key) for name, module in modules.items()}
        weights[f"self_attn.in_proj_{key}"] = getattr(own.to_qkv, key)
        pieces = getattr(cross.to_queries, key), getattr(cross.to_kv, key)
        weights[f"multihead_attn.in_proj_{key}"] = torch.cat(pieces)
    causal = nn.Transformer.generate_square_subsequent_mask(hidden.shape[1], dtype=hidden.dtype)
    return torch.func.functional_call(layer, weights, (hidden, slots, causal), strict=True)


def dinosaur_decoder(decoder, slots, target, heads):
    """Nothing follows the last layer."""
    start = decoder.start.expand(len(target), 1, -1)
    hidden = decoder.embed_tokens(torch.cat([start, target[:, :-1]], dim=1))
    for block in decoder.blocks:
        hidden = torch_decoder_layer(block, hidden, decoder.embed_slots(slots), heads)
    return hidden


def spiral(cells):
    """From the top right corner, clockwise and inwards, by peeling off one side at a time."""
    return cells[:, -1].tolist() + spiral(cells[:, :-1].rot90()) if cells.numel() else []


def dinosaur_loss(model, images, noise):
    """DINOSAUR with the transformer decoder, from timm's own forward pass on."""
    vit = model.encoder.backbone.module
    mean, std = (torch.tensor(vit.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    with torch.no_grad():
        (tokens,) = vit.forward_intermediates(
            (images - mean) / std, indices=1, norm=False, output_fmt="NLC", intermediates_only=True
        )
    first, _, second = model.encoder.project.mlp
    inputs = second(first(model.encoder.project.norm(tokens)).relu())
    start = model.prior.mean + model.prior.log_std.exp() * noise
    slots, _ = slot_attention(model.grouper, inputs, start)
    return (dinosaur_decoder(model.decoder, slots, tokens, heads=4) - tokens).square().mean()


def random_walk(tokens, grid, power, radius):
    """One image's transition matrix, an entry at a time."""
    places = [divmod(index, grid[1]) for index in range(len(tokens))]
    affinity = torch.zeros(len(tokens), len(tokens), dtype=tokens.dtype)
    for i, j in itertools.permutations(range(len(tokens)), 2):
        likeness = F.cosine_similarity(tokens[i], tokens[j], dim=0).relu() ** power
        affinity[i, j] = likeness * math.exp(
            -(math.dist(places[i], places[j]) ** 2) / 2 / radius**2
        )
    return affinity / affinity.sum(dim=1, keepdim=True)


def refined(image, masks, iterations, dilations, tolerance):
    """Araslanov and Roth's averaging, a pixel at a time."""
    _, height, width = image.shape
    steps = [(y * d, x * d) for d in dilations for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]
    for _ in range(iterations):
        old, masks = masks, torch.empty_like(masks)
        for y, x in itertools.product(range(height), range(width)):
            rows = [min(max(y + down, 0), height - 1) for down, _ in steps]
            columns = [min(max(x + right, 0), width - 1) for _, right in steps]
            colours = image[:, rows, columns]
            scales = tolerance * colours.std(dim=1, keepdim=True, correction=0) + 1e-4
            weights = (-(colours - image[:, y, x, None]).abs() / scales).mean(dim=0).softmax(dim=0)
            masks[:, y, x] = old[:, rows, columns] @ weights
    return masks


def mask_scores(pred, truth, void):
    """One image's scores, by a loop over one-hot masks."""
    if void == "ignore":
        pred, truth = pred[truth != 255], truth[truth != 255]
    truth = np.where(truth == 255, 0, truth).ravel()
    pred = pred.ravel()
    objects = [truth == label for label in np.unique(truth) if label]
    slots = [pred == label for label in np.unique(pred)]
    ious = np.array([[(o & s).sum() / (o | s).sum() for s in slots] for o in objects])
    return {
        "mbo": ious.max(axis=1).mean(),
        "miou": ious[linear_sum_assignment(-ious)].sum() / len(objects),
        "fg_ari": adjusted_rand_score(truth[truth > 0], pred[truth > 0]),
        "ari": adjusted_rand_score(truth, pred),
    }


def davis_frame(ours, theirs):
    """J and F of two masks, with outlines and their tolerance drawn as pictures."""
    from scipy import ndimage

    def outline(mask):
        height, width = mask.shape
        blocks = [[mask[y : y + 2, x : x + 2] for x in range(width)] for y in range(height)]
        return np.array([[block.any() != block.all() for block in row] for row in blocks])

    union, radius = (ours | theirs).sum(), int(np.ceil(0.008 * np.hypot(*ours.shape)))
    j, (a, b) = (ours & theirs).sum() / union if union else 1, map(outline, (ours, theirs))
    if not a.any() or not b.any():
        return j, float(a.any() == b.any())
    disk = np.hypot(*np.mgrid[-radius : radius + 1, -radius : radius + 1]) <= radius
    precision, recall = (ndimage.binary_dilation(y, disk)[x].mean() for x, y in ((a, b), (b, a)))
    return j, 2 * precision * recall / (precision + recall) if precision + recall else 0
