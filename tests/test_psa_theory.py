"""Stochastic tokens, Lemma 1's general case and Theorem 1, against the paper's formulas."""

import itertools
import math

import numpy as np
import pytest
import torch
from scipy import integrate, special, stats

import slotkit
from helpers import features_of, randomised
from slotkit_psa.stochastic import Stochastic


@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_the_density_of_concatenated_slots_is_the_sum_over_all_orders(count):
    means, variances = torch.randn(3, count, 2), 0.1 + torch.rand(3, count, 2)
    slots = torch.randn(4, count, 2) * torch.tensor([1, 1, 3, 100.0])[:, None, None]
    components = [
        stats.multivariate_normal(mean[order].flatten(), variance[order].flatten().diag())
        for mean, variance in zip(means.double(), variances.double(), strict=True)
        for order in map(list, itertools.permutations(range(count)))
    ]
    logs = [one.logpdf(slots.flatten(1).double().numpy()) for one in components]
    expected = special.logsumexp(logs, axis=0) - math.log(len(components))
    found = slotkit.ConcatenatedSlots(means, variances).log_prob(slots)
    np.testing.assert_allclose(found, expected, rtol=1e-9)


def test_samples_take_each_order_equally_often_with_each_slots_own_spread():
    means, variances = torch.tensor([[0.0], [100], [200]]), torch.tensor([[1.0], [4], [9]])
    drawn = slotkit.ConcatenatedSlots(means, variances).sample(6000)[..., 0]
    orders, counts = (drawn / 100).round().unique(dim=0, return_counts=True)
    assert orders.tolist() == list(map(list, itertools.permutations(range(3))))
    assert stats.chisquare(counts).pvalue > 0.01
    assert drawn.sort().values.var(dim=0).tolist() == pytest.approx([1, 4, 9], rel=0.1)


def test_too_many_slots_for_the_sum_are_refused():
    with pytest.raises(slotkit.SlotkitError, match="up to 16"):
        slotkit.ConcatenatedSlots(torch.zeros(17, 1), torch.ones(17, 1)).log_prob(torch.ones(17, 1))


def test_stochastic_tokens_are_drawn_from_their_gaussian_and_pay_its_divergence():
    stage = randomised(Stochastic(feature_dim=3, weight=2.0))
    tokens = torch.randn(2, 5000, 3, dtype=torch.float64)
    found = stage(features_of(tokens), {})
    normal = torch.distributions.Normal(tokens, found.extras["token_variances"].sqrt())
    divergence = torch.distributions.kl_divergence(normal, torch.distributions.Normal(0, 1))
    torch.testing.assert_close(found.losses["kl"], 2 * divergence.mean())
    assert stats.kstest(normal.cdf(found.tokens).detach().flatten(), "uniform").pvalue > 0.01
    assert torch.equal(stage.eval()(features_of(tokens), {}).tokens, tokens)


def test_the_general_posterior_is_the_product_with_dirichlet_weights():
    means, variances = torch.tensor([[[-1.0], [2.0]]]), torch.tensor([[[0.5], [0.1]]])
    latent = torch.tensor([[0.3]]), torch.tensor([[0.7]])
    weights, active = torch.tensor([[0.9, 0.1]]), torch.ones(1, 2, dtype=torch.bool)
    posterior = slotkit.AggregatePosterior(means, variances, weights, active, *latent)
    places = np.linspace(-8, 8, 4001)
    products = stats.norm.pdf(places, means[0], variances[0].sqrt())
    products *= stats.norm.pdf(places, 0.3, 0.7**0.5)
    counts = integrate.trapezoid(products, places)
    expected = ((1 + counts) / (1 + counts).sum() / counts) @ products
    found = posterior.log_prob(torch.tensor(places)[:, None]).exp()
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*collapsed")
def test_a_run_with_stochastic_tokens_keeps_the_gaussian_of_its_values(shrink):
    changes = shrink("sprites_demo") | {"model.after_encoder": "stochastic"}
    model = slotkit.train("sprites_demo", out="run", overrides=changes).model
    fitted, stored = (slotkit.aggregate_posterior("run") for _ in range(2))
    assert torch.equal(fitted.latent_variances, stored.latent_variances)
    assert stored.concatenated().sample(2).shape == (2, 5, 16)

    torch.nn.init.constant_(randomised(model).after_encoder["stochastic"].to_log_variances.bias, 0)
    features, grouping = model.train().group(torch.rand(1, 3, 96, 96, dtype=torch.float64))
    variance, mean = torch.var_mean(model.grouper.to_keys(features.tokens), dim=1)
    torch.testing.assert_close(grouping.extras["latent_variances"], variance, rtol=0.1, atol=0)
    torch.testing.assert_close(grouping.extras["latent_means"], mean, rtol=0, atol=0.1)
