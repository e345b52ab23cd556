"""Encodes and decodes Pillow's images as raw pixels, so that no side parses an image file."""

from typing import Any

from PIL import Image

from hermes_kernel.codec.encoder import Encoder, tagged
from hermes_kernel.codec.errors import cannot_encode


def convert(value: Any, encoder: Encoder) -> Any:
    """Return the tagged list for an image, or None for any other value."""
    if not isinstance(value, Image.Image):
        return None
    # The further frames of a camera's MPO file are previews of the first.
    if getattr(value, "is_animated", False) and value.format != "MPO":
        raise cannot_encode("an image of several frames")
    pixels = encoder.add_buffer(value.tobytes())
    palette = value.palette and [value.getpalette(value.palette.mode), value.palette.mode]
    info = {
        key: item
        for key, item in value.info.items()
        if key == "transparency" or type(item) in (str, bytes, int, float)
    }
    return tagged("image", value.mode, *value.size, pixels, palette, info)


def decode(
    mode: str, width: int, height: int, pixels: memoryview, palette: Any, info: dict[Any, Any]
) -> Any:
    # Pillow allocates the image before it reads the pixels, each of which takes at least a bit.
    if max(width, 1) * max(height, 1) > max(8 * len(pixels), 2**16):
        raise ValueError("an image does not fit its buffer")
    image = Image.frombytes(mode, (width, height), pixels)
    if palette:
        image.putpalette(*palette)
    image.info = dict(info)
    return image
