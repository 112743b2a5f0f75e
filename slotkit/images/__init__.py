"""Reading photos, videos and label images, in any common format, bit depth and orientation."""

from slotkit.images.labels import LabelImage, colour_code, read_label_image, read_labels
from slotkit.images.photos import (
    as_bytes,
    as_floats,
    check_images,
    find_images,
    from_memory,
    open_photo,
    opened,
    photo_size,
    to_tensor,
)
from slotkit.images.video import find_clips, read_clip
