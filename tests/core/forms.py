"""Writes labelled images in the forms that people hold them in."""

import struct
from pathlib import Path

import numpy as np
from PIL import Image

from tests.harness import png


def idx_bytes(array):
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    return header + array.astype("u1").tobytes()


def write_idx(folder, prefix, examples, pattern="{}-{}-idx{}-ubyte", pack=bytes):
    folder.mkdir(parents=True, exist_ok=True)
    for kind, array in [("images", examples.images), ("labels", examples.labels)]:
        (folder / pattern.format(prefix, kind, array.ndim)).write_bytes(pack(idx_bytes(array)))


def write_folder(folder, examples, names=None):
    names = names or [name.replace("/", "_") for name in examples.classes]
    for at, (image, label) in enumerate(zip(examples.images, examples.labels, strict=True)):
        (folder / names[label]).mkdir(parents=True, exist_ok=True)
        (folder / names[label] / f"{at}.png").write_bytes(png(image))
    return folder


def csv_text(examples, *, header=True, last=False, named=False, delimiter=",", pixel=str):
    rows = [["label", *(f"pixel{at}" for at in range(examples.images[0].size))]] * header
    for image, label in zip(examples.images, examples.labels, strict=True):
        name = examples.classes[label] if named else str(label)
        rows.append([name, *map(pixel, image.ravel().tolist())])
    return "".join(delimiter.join(row[last:] + row[:last]) + "\n" for row in rows)


def write_npz(path, examples, **changes):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **{"x": examples.images, "y": examples.labels} | changes)
    return path


def write_photos(folder, examples, comment=b""):
    """Large JPEG files. The comment changes their bytes but not their pixels."""
    for at, (image, label) in enumerate(zip(examples.images, examples.labels, strict=True)):
        (place := folder / f"class{label}").mkdir(parents=True, exist_ok=True)
        photo = Image.fromarray(np.pad(255 - image, 3, constant_values=255)).resize((120, 120))
        photo.save(place / f"{at}.jpg", comment=comment)
    return folder
