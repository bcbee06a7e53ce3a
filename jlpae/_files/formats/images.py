"""Image files as one array (n, height, width, channels). Whole numbers are scaled to [0, 1]."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, ImageOps

from jlpae._files.table import Request
from jlpae._support import limits
from jlpae._support.errors import InputError, opening

_SEVERAL_FRAMES = "it holds several frames; save each as a file of its own"
_LUMINANCE = np.array([[0.299], [0.587], [0.114]], np.float32)


def read_images(paths: Sequence[Path], request: Request) -> np.ndarray:
    """Read grey images into one channel, unless some have colour or the model's had."""
    images = []
    for path in paths:
        with opening(path, "an image"):
            deep = _read_deep_tiff(path) if path.suffix.lower() in (".tif", ".tiff") else None
            images.append(image := _read_with_pillow(path) if deep is None else deep)
        if image.shape[:2] != images[0].shape[:2]:
            own, first = ("{1} x {0}".format(*each.shape) for each in (image, images[0]))
            raise InputError(f"{path} has {own} pixels and {paths[0]} {first}. Resize them alike.")
    channels = request.shape[-1] if request.shape and len(request.shape) == 3 else None
    if channels == 1:
        images = [image @ _LUMINANCE if image.shape[2] == 3 else image for image in images]
    depth = 3 if channels == 3 else max(image.shape[2] for image in images)
    return np.stack([np.broadcast_to(image, (*image.shape[:2], depth)) for image in images])


def _read_deep_tiff(path: Path) -> np.ndarray | None:
    """Pillow cuts colour to 8 bits. It does read 8 and 16 bits of grey, under more compressions."""
    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        is_plain_grey = page.samplesperpixel == 1 and page.dtype in (np.uint16, np.float32)
        bits = int(np.max(page.bitspersample))
        if bits <= 8 or (is_plain_grey and bits in (16, 32)):
            return None
        if len(file.pages) > 1:
            raise ValueError(_SEVERAL_FRAMES)
        limits.COLUMNS.check(path, page.size)
        pixels = page.asarray()
    pixels = np.moveaxis(pixels, page.axes.index("S"), 2) if "S" in page.axes else pixels[..., None]
    if pixels.dtype.kind != "f":
        largest = 2 ** (bits - (pixels.dtype.kind == "i")) - 1
        pixels = np.divide(pixels, largest, dtype=np.float32 if bits <= 16 else float)
    has_alpha = pixels.shape[2] in (2, 4) and any(page.extrasamples)
    return 1 - (1 - pixels[..., :-1]) * pixels[..., -1:] if has_alpha else pixels


def _read_with_pillow(path: Path) -> np.ndarray:
    with Image.open(path) as file:
        limits.COLUMNS.check(path, file.width * file.height)
        if getattr(file, "n_frames", 1) > 1 and file.format != "MPO":  # MPO: a photo's preview
            raise ValueError(_SEVERAL_FRAMES)
        image = ImageOps.exif_transpose(file)
        if image.mode[0] in "IF":  # 16-bit or floating-point grey, which `convert` would clip
            return np.asarray(image, np.float32)[..., None] / (65535 if image.mode != "F" else 1)
        white = Image.new("RGBA", image.size, "white")  # what shows through transparent parts
        colour = np.asarray(Image.alpha_composite(white, image.convert("RGBA")))[..., :3]
    is_grey = np.all(colour == colour[..., :1])
    return np.divide(colour[..., :1] if is_grey else colour, 255, dtype=np.float32)
