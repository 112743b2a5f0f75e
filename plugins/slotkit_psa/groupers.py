"""Probabilistic Slot Attention (Kori et al. 2024, arXiv 2406.07141)."""

from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn

import slotkit
from slotkit.layers import SlotUpdate, full_precision, in_chunks, require_slots_like_tokens, widened
from slotkit.options import Count, Positive, Share
from slotkit_psa.mixture import Mixture, Points, expectation, maximisation, relevant, sparser

_LEAST_WEIGHT = 1e-3  # so that a slot that was empty in the last frame can take an object


class PSA(slotkit.Grouper):
    """A diagonal Gaussian mixture fitted to each image's tokens by EM (Algorithm 2).

    Args:
        iterations: The number of EM steps.
        temperature: The log densities are divided by this; 1 gives the paper's formula. The default
            is `sqrt(slot_dim) / 2`, because in many dimensions the softmax otherwise saturates and
            passes almost no gradient.
        variance_floor: A constant that is added to each variance.
        learn_queries: Learn `W_q`, starting from the identity. Without it, this is exact EM.
        update: `"em"` is the paper's update. `"gru"` adds Slot Attention's layer norms, GRU and
            MLP, as the PSA authors' code does.
        sample: Return a sample from each slot's Gaussian in place of its mean.
        threshold: Automatic relevance determination: a slot whose weight π ends at or below this
            is turned off, and its tokens go to the others. It can be set after training.
        sparsity: Subtracted from each weight π at every step, as by a sparse Dirichlet prior. When
            two slots share an object, the smaller one then vanishes. The paper does not have this.
        eval_iterations: The number of EM steps in evaluation; by default `iterations`.
        later_iterations: The number in a clip's later frames, which start from a predictor's
            slots; by default as many as in the first.
        eval_sparsity: `sparsity` in evaluation; by default the same.
    """

    replayable = True
    _projects_tokens = False

    def __init__(
        self,
        feature_dim: int,
        slot_dim: int,
        iterations: Count = 3,
        temperature: Positive | None = None,
        variance_floor: Positive = 0.1,
        learn_queries: bool = True,
        update: Literal["em", "gru"] = "em",
        sample: bool = False,
        threshold: Share = 0.0,
        sparsity: Share = 0.0,
        eval_iterations: Count | None = None,
        later_iterations: Count | None = None,
        eval_sparsity: Share | None = None,
    ) -> None:
        super().__init__()
        if not self._projects_tokens:
            require_slots_like_tokens("psa", feature_dim, slot_dim)
        self.iterations, self.variance_floor, self.sample = iterations, variance_floor, sample
        self.threshold, self.sparsity = threshold, sparsity
        self.eval_iterations = eval_iterations or iterations
        self.later_iterations, self.eval_sparsity = later_iterations, eval_sparsity
        self.temperature = temperature or slot_dim**0.5 / 2
        self.to_queries: nn.Module = nn.Identity()
        if learn_queries:
            self.to_queries = nn.Linear(slot_dim, slot_dim, bias=False)
            nn.init.eye_(self.to_queries.weight)
        recurrent = update == "gru"
        self.norm_tokens = nn.LayerNorm(feature_dim) if recurrent else nn.Identity()
        self.norm_slots = nn.LayerNorm(slot_dim) if recurrent else nn.Identity()
        self.update = SlotUpdate(slot_dim, 2 * slot_dim) if recurrent else None

    def projections(self) -> list[nn.Module]:
        """The maps W_k and W_v from tokens to keys and values, or one map that serves as both."""
        return [nn.Identity()]

    def forward(self, features: slotkit.Features, slots: Tensor) -> slotkit.Grouping:
        iterations = self.iterations if self.training else self.eval_iterations
        if features.previous is not None:
            iterations = self.later_iterations or iterations
        start = _first_mixture(widened(slots), features.previous)
        with full_precision(slots):
            powers = 2 * features.tokens.shape[1:].numel()
            given = (features.tokens, start.weights, start.means, start.variances)
            fitted = in_chunks(partial(self._fit, iterations), *given, values=powers)
        attention, weights, means, variances = fitted
        found = means
        if self.sample:
            found = means + variances.sqrt() * self.noise(features, *means.shape[1:])
        return slotkit.Grouping(
            slots=found if torch.is_autocast_enabled(found.device.type) else found.to(slots.dtype),
            masks=attention.unflatten(-1, features.grid),
            means=means,
            variances=variances,
            weights=weights,
            active=relevant(weights, self.threshold) if self.threshold else None,
            extras=self._latent(features.extras),
        )

    def _latent(self, extras: slotkit.Tensors) -> slotkit.Tensors:
        """For stochastic tokens, q(z | x) as one Gaussian: that of a random token's value."""
        if "token_variances" not in extras or self.update is not None:  # a GRU leaves that space
            return {}
        means, noise = extras["token_means"], extras["token_variances"].mean(dim=1)
        if isinstance(to_values := self.projections()[-1], nn.Linear):
            with full_precision(means):
                weight = widened(to_values.weight)
                means, noise = means @ weight.T, noise @ weight.square().T
        spread, centre = torch.var_mean(means, dim=1, correction=0)
        return {"latent_means": centre.detach(), "latent_variances": (spread + noise).detach()}

    def _fit(self, iterations: int, tokens: Tensor, *start: Tensor) -> tuple[Tensor, ...]:
        """Algorithm 1. Returns the attention A, and π, μ and σ², after the last step."""
        tokens, mixture = _in_float32(self.norm_tokens, tokens), Mixture(*start)
        # Centring only keeps precision. It changes no result, so it needs no gradient.
        centre = tokens.detach().mean(dim=1, keepdim=True)
        centred, projections = tokens - centre, self.projections()
        products = 2 * iterations // len(projections)
        points = [
            Points(
                _in_float32(w, centre), _in_float32(w, centred), mixture.means.shape[1], products
            )
            for w in projections
        ]
        keys, values = points[0], points[-1]
        is_usual = self.training or self.eval_sparsity is None
        sparsity = self.sparsity if is_usual else self.eval_sparsity
        for _ in range(iterations):
            previous = mixture.means
            queries = _in_float32(self.to_queries, _in_float32(self.norm_slots, previous))
            logits = expectation(keys, queries, mixture, self.temperature)
            attention = logits.softmax(dim=1)
            mixture = maximisation(values, attention, self.variance_floor)
            if sparsity:
                mixture.weights = sparser(mixture.weights, sparsity)
            if self.update is not None:
                mixture.means = _in_float32(self.update, mixture.means, previous)
        if self.threshold:
            active = relevant(mixture.weights, self.threshold)
            attention = logits.where(active[..., None], -torch.inf).softmax(dim=1)
        return attention, mixture.weights, mixture.means, mixture.variances


def _first_mixture(slots: Tensor, previous: slotkit.Grouping | None) -> Mixture:
    """π = 1/K and σ² = 1; or in a clip, the last frame's for the slots that it had."""
    weights, variances = torch.full_like(slots[..., 0], 1 / slots.shape[1]), torch.ones_like(slots)
    if previous is not None and previous.weights is not None and previous.variances is not None:
        known = previous.weights.shape[1]
        weights = torch.cat([previous.weights.detach() + _LEAST_WEIGHT, weights[:, known:]], dim=1)
        variances = torch.cat([previous.variances.detach(), variances[:, known:]], dim=1)
    return Mixture(weights, slots, variances)


def _in_float32(module: nn.Module, *inputs: Tensor) -> Tensor:
    """The module's result in float32 or better, even if the model was cast to half precision."""
    dtype = next(module.parameters(), inputs[0]).dtype
    return widened(module(*(values.to(dtype) for values in inputs)))


class PSAProj(PSA):
    """PSA with learned keys and values (Algorithms 1 and 3). It has all the options of `psa`.

    Args:
        values_are_keys: Use one linear map for both the keys and the values.
    """

    replayable = True
    _projects_tokens = True

    def __init__(
        self,
        *,
        feature_dim: int,
        slot_dim: int,
        iterations: Count = 3,
        temperature: Positive | None = None,
        variance_floor: Positive = 0.1,
        learn_queries: bool = True,
        update: Literal["em", "gru"] = "em",
        sample: bool = False,
        threshold: Share = 0.0,
        sparsity: Share = 0.0,
        eval_iterations: Count | None = None,
        later_iterations: Count | None = None,
        eval_sparsity: Share | None = None,
        values_are_keys: bool = False,
    ) -> None:
        shared = (iterations, temperature, variance_floor, learn_queries, update, sample)
        others = (eval_iterations, later_iterations, eval_sparsity)
        super().__init__(feature_dim, slot_dim, *shared, threshold, sparsity, *others)
        self.to_keys = nn.Linear(feature_dim, slot_dim, bias=False)
        self.to_values = None if values_are_keys else nn.Linear(feature_dim, slot_dim, bias=False)
        # The variances are estimated from the values but applied to the keys. Both maps start as
        # the identity, so that the two agree and training begins from plain EM.
        for projection in filter(None, (self.to_keys, self.to_values)):
            nn.init.eye_(projection.weight)

    def projections(self) -> list[nn.Module]:
        return [self.to_keys] if self.to_values is None else [self.to_keys, self.to_values]
