"""Decoders: from slots back to the target."""

import slotkit


@slotkit.hookimpl
def slotkit_register(registry: slotkit.Registry) -> None:
    for name, target, summary in (
        ("mlp", "mlp:MLPDecoder", "Additive: an MLP at each position"),
        ("broadcast", "convolutional:BroadcastDecoder", "Additive: convolutions for each slot"),
        ("dense", "dense:DenseDecoder", "Additive: a linear map, and an MLP for each patch"),
        ("window", "window:WindowDecoder", "Additive: a small window around each slot's centre"),
        ("attended", "attended:AttendedDecoder", "One value for each slot, placed by its mask"),
        ("transformer", "transformer:TransformerDecoder", "An autoregressive transformer"),
        ("mixer", "mixer:MixerDecoder", "An MLP on a mixture of the slots at each position"),
        ("conv", "convolutional:ConvDecoder", "Convolutions over all slots together"),
        ("mirror", "convolutional:MirrorDecoder", "A plain auto-encoder's decoder"),
    ):
        registry.add("decoder", name, f"slotkit_decoders.{target}", summary)
    registry.add_migration(1, "slotkit_decoders.migrations:from_format_1")
