"""Scores of reconstructions."""

import slotkit


def p_mse(comparison: slotkit.Comparison) -> dict[str, list[float]]:
    """Squared error summed over pixels and channels. A grey image has one channel."""
    errors = (comparison.reconstruction - comparison.output.features.inputs).square().flatten(1)
    copies = 3 if comparison.dataset.channels == 1 else 1
    return {"reconstruction": (errors.sum(dim=1) / copies).tolist()}


p_mse.is_error = True  # type: ignore[attr-defined]
