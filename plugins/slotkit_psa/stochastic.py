"""Stochastic tokens: the Gaussian q(z | x) of Kori et al. 2024."""

import attrs
import torch
from torch import nn

import slotkit
from slotkit.layers import widened
from slotkit.options import NonNegative

_FIRST_LOG_VARIANCE = -6.0


class Stochastic(slotkit.FeatureStage):
    """Makes each token the mean of a Gaussian with a learned variance. Training draws from it.

    Its loss `kl` is the divergence from N(0, I), as a mean over tokens and their dimensions. After
    it, `psa` and `psa_proj` give the aggregate posterior of Lemma 1's general case.

    Args:
        weight: The weight of that loss. The paper has none; reconstruction errors are means too.
    """

    replayable = True
    gives = ("token_means", "token_variances")

    def __init__(self, *, feature_dim: int, weight: NonNegative = 1e-4) -> None:
        super().__init__()
        self.weight = weight
        self.to_log_variances = nn.Linear(feature_dim, feature_dim)
        nn.init.zeros_(self.to_log_variances.weight)
        nn.init.constant_(self.to_log_variances.bias, _FIRST_LOG_VARIANCE)

    def forward(self, features: slotkit.Features, precomputed: slotkit.Tensors) -> slotkit.Features:
        tokens = means = widened(features.tokens)
        log_variances = widened(self.to_log_variances(features.tokens)).clamp(-20, 10)
        variances = log_variances.exp()
        if self.training:
            tokens = torch.addcmul(means, variances.sqrt(), self.noise(features, *means.shape[1:]))
        divergence = (means.square() + variances - 1 - log_variances).mean() / 2
        return attrs.evolve(
            features,
            tokens=tokens.to(features.tokens.dtype),
            losses=features.losses | {"kl": self.weight * divergence},
            extras=features.extras | dict(zip(self.gives, (means, variances), strict=True)),
        )
