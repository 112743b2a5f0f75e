"""Figure-ground segmentation (Montero et al. 2024)."""

from slotkit_sa.grouper import SlotAttention


class FgSeg(SlotAttention):
    """Slot Attention with one slot, and a sigmoid for its softmax: it takes the figure alone.

    The decoder follows suit, and paints the slot on a ground of zero. Set `num_slots=1` for the
    paper's model; more slots compete with each other and with the ground. It has the options
    of `sa`.
    """

    leaves_ground = True
    replayable = True
