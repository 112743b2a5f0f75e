"""Small files in the layouts of the publishers' data sets."""

import itertools
import zipfile

import h5py
import numpy as np


def dsprites_values(scales=6, places=32):
    angles, spots = np.linspace(0, 2 * np.pi, 40), np.linspace(0, 1, places)
    grids = np.meshgrid(
        [1], [1, 2, 3], np.linspace(0.5, 1, scales), angles, spots, spots, indexing="ij"
    )
    return np.stack(grids, axis=-1).reshape(-1, 6)


def shapes3d_labels(hues=10, scales=8, angles=15):
    hue = np.linspace(0, 0.9, 10)
    values = (hue[:hues], hue[:hues], hue, np.linspace(0.75, 1.25, scales), range(4))
    return np.array([*itertools.product(*values, np.linspace(-30, 30, angles))])


def write_dsprites(path, **changes):
    values = dsprites_values(scales=1, places=2)
    images = np.zeros((len(values), 64, 64), np.uint8)
    for index, image in enumerate(images):
        image[index % 50 : index % 50 + 9, index // 10 : index // 10 + 12] = 1
    members = {"imgs": images, "latents_values": values, "metadata": np.array({"a": 1})}
    np.savez_compressed(path, **members | changes)
    return images


def write_shapes3d(path, **changes):
    labels = shapes3d_labels(hues=1, scales=1, angles=2)
    images = np.random.default_rng(0).integers(0, 256, (len(labels), 8, 8, 3), dtype=np.uint8)
    images = images.repeat(8, axis=1).repeat(8, axis=2)
    with h5py.File(path, "w") as file:
        for name, values in ({"images": images, "labels": labels} | changes).items():
            file.create_dataset(name, data=values, compression="gzip")
    return images


def write_dsprites_table(path):
    """The whole table of factors, and the images' header with no images after it."""
    values = dsprites_values()
    np.savez(path, latents_values=values)
    header = {"descr": "|u1", "fortran_order": False, "shape": (len(values), 64, 64)}
    with zipfile.ZipFile(path, "a") as archive, archive.open("imgs.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, header)


def write_shapes3d_table(path):
    with h5py.File(path, "w") as file:
        file["labels"] = shapes3d_labels()
        file.create_dataset("images", (480_000, 64, 64, 3), np.uint8, chunks=True)


WRITERS = {
    "dsprites": ("dsprites.npz", write_dsprites),
    "shapes3d": ("3dshapes.h5", write_shapes3d),
}
