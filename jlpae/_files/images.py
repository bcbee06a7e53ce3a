"""Image files as one array (n, height, width, channels) in [0, 1]."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from jlpae._files.failures import opening
from jlpae._support.errors import InputError

ENDINGS = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".gif", ".webp", ".pgm", ".ppm")
_LUMINANCE = np.array([[0.299], [0.587], [0.114]], np.float32)


def read_images(paths: Sequence[Path], *, channels: int | None = None) -> np.ndarray:
    """Read grey images into one channel, unless some have colour or `channels` says otherwise."""
    images = [_read_image(path) for path in paths]
    for path, image in zip(paths, images, strict=True):
        if image.shape[:2] != images[0].shape[:2]:
            raise InputError(
                f"{path} has {_size(image)} pixels and {paths[0]} has {_size(images[0])}. "
                "Resize the images to one size."
            )
    if channels == 1:
        images = [image @ _LUMINANCE if image.shape[2] == 3 else image for image in images]
    depth = 3 if channels == 3 else max(image.shape[2] for image in images)
    return np.stack([np.broadcast_to(image, (*image.shape[:2], depth)) for image in images])


def _read_image(path: Path) -> np.ndarray:
    with opening(path, "an image"), Image.open(path) as file:
        if getattr(file, "n_frames", 1) > 1 and file.format != "MPO":  # MPO: a photo's preview
            raise InputError("it holds several frames; save each as a file of its own")
        image = ImageOps.exif_transpose(file)
        if image.mode[0] in "IF":  # 16-bit or floating-point grey, which `convert` would clip
            return np.asarray(image, np.float32)[..., None] / (65535 if image.mode != "F" else 1)
        white = Image.new("RGBA", image.size, "white")  # what shows through transparent parts
        colour = np.asarray(Image.alpha_composite(white, image.convert("RGBA")))[..., :3]
    is_grey = np.all(colour == colour[..., :1])
    return np.divide(colour[..., :1] if is_grey else colour, 255, dtype=np.float32)


def _size(image: np.ndarray) -> str:
    return f"{image.shape[1]} x {image.shape[0]}"
