"""An image in a form that every provider takes: an upright PNG or JPEG of bounded size."""

import io
from typing import NamedTuple

from PIL import Image, ImageOps

from mesh_bus.errors import Unreadable

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")
_SIDE = 1568  # pixels. Providers scale a larger image down, or refuse it in a long conversation
_MOST_BYTES = 750_000  # each later request carries the image again


class Fitted(NamedTuple):
    media_type: str
    data: bytes
    about: str


def fitted(data: bytes) -> Fitted:
    try:
        file = Image.open(io.BytesIO(data), formats=_FORMATS)
    except Image.DecompressionBombError:
        raise Unreadable("it has too many pixels") from None
    size, frames = file.size, getattr(file, "n_frames", 1)
    is_photo = file.format in ("JPEG", "MPO")
    file.draft(None, (_SIDE, _SIDE))  # a JPEG is then decoded at a smaller size
    picture = _flat(ImageOps.exif_transpose(file))
    picture.thumbnail((_SIDE, _SIDE))
    about = f"{file.format} image, {size[0]}x{size[1]}"
    if max(size) > _SIDE:
        about += f", shown at {picture.width}x{picture.height}"
    if frames > 1 and not is_photo:
        about += f", the first of {frames} frames or pages"
    if not is_photo and len(small := _saved(picture, "PNG")) <= _MOST_BYTES:
        return Fitted("image/png", small, f"{about}.")
    for quality in (85, 60, 30):
        if len(small := _saved(picture, "JPEG", quality=quality)) <= _MOST_BYTES:
            break
    return Fitted("image/jpeg", small, f"{about}.")


def _flat(picture: Image.Image) -> Image.Image:
    """In RGB. What is transparent turns grey, against which both a black logo and a white one show."""
    if picture.mode.startswith("I"):  # 16 bits, which a plain conversion would clip to white
        picture = picture.convert("I").point(lambda value: value / 256)
    if not picture.has_transparency_data:
        return picture.convert("RGB")
    picture = picture.convert("RGBA")
    flat = Image.new("RGB", picture.size, (200, 200, 200))
    flat.paste(picture, mask=picture)
    return flat


def _saved(picture: Image.Image, format: str, **options: int) -> bytes:
    picture.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()
