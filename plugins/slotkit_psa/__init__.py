"""Probabilistic Slot Attention (Kori et al. 2024)."""

import slotkit


@slotkit.hookimpl
def slotkit_register(registry: slotkit.Registry) -> None:
    registry.add("grouper", "psa", "slotkit_psa.groupers:PSA", "A Gaussian mixture of the tokens")
    registry.add("grouper", "psa_proj", "slotkit_psa.groupers:PSAProj", "PSA with keys and values")
    registry.add(
        "after_encoder", "stochastic", "slotkit_psa.stochastic:Stochastic", "Gaussian tokens"
    )
