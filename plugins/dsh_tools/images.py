"""Row `attachment-local`: makes an image small enough for every provider. Scaling needs the extra `images`."""

import base64
import io
import re
from importlib.util import find_spec

from pydantic import Field

from dsh_core import Context, plugin
from dsh_llm.seam import Image

from ._config import Settings
from .seam import IMAGES, ToolError

_KINDS = {"png": rb"\x89PNG\r\n\x1a\n", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8[79]a", "webp": rb"(?s)RIFF....WEBP"}
_MAX_SIDE = 8000
_MAX_DECODED_PIXELS = 80_000_000


class Config(Settings):
    max_image_bytes: int = Field(20 << 20, gt=0)
    """A larger file is refused."""
    normalized_image_max_pixels: int = Field(1 << 22, gt=0)
    """An image with more pixels is scaled down, if the extra `images` is installed."""
    normalized_image_max_bytes: int = Field(3_750_000, ge=1000)
    """The most that is sent of one image. The default is 5 MB in base64, which every provider takes."""


def kind_of(head: bytes) -> str | None:
    return next((kind for kind, magic in _KINDS.items() if re.match(magic, head)), None)


class Scaler:
    def __init__(self, config: Config) -> None:
        self.max_bytes = config.max_image_bytes
        self._most_pixels = config.normalized_image_max_pixels
        self._most_bytes = config.normalized_image_max_bytes

    def fit(self, data: bytes, name: str) -> Image:
        kind = kind_of(data)
        if not kind:
            raise ToolError(f"{name} is not a PNG, JPEG, GIF or WebP image.")
        if len(data) > self.max_bytes:
            raise ToolError(f"{name} is over {self.max_bytes} bytes. Make a smaller copy, and use that.")
        can_scale = bool(find_spec("PIL"))
        if can_scale and (scaled := self._scaled(data, name)):
            kind, data = "jpeg", scaled
        if len(data) > self._most_bytes:
            extra = "" if can_scale else " With `pip install 'dsh-py[images]'`, it would be scaled down."
            raise ToolError(f"{name} is over {self._most_bytes} bytes. Make a smaller copy, and use that.{extra}")
        return Image(f"image/{kind}", base64.b64encode(data).decode())

    def _scaled(self, data: bytes, name: str) -> bytes | None:
        """A JPEG within the limits. `None` if the picture is within them already, or Pillow cannot read it."""
        from PIL import Image as Picture
        from PIL import ImageOps

        try:
            with Picture.open(io.BytesIO(data), formats=["PNG", "JPEG", "GIF", "WEBP"]) as opened:
                pixels = opened.width * opened.height
                if pixels > _MAX_DECODED_PIXELS:
                    raise Picture.DecompressionBombError
                scale = min(1, (self._most_pixels / pixels) ** 0.5, _MAX_SIDE / max(opened.size))
                # Bytes beyond what the pixels can account for are something else, which scaling would drop unseen.
                heavy = self._most_bytes < len(data) <= 16 * pixels * getattr(opened, "n_frames", 1)
                if scale == 1 and not heavy:
                    return None
                upright = ImageOps.exif_transpose(opened)
                if upright.mode.startswith("I"):  # 16 bits of grey, which convert() would clip to white
                    upright = upright.point(lambda level: level / 257)
                upright = upright.convert("RGBA")
        except Picture.DecompressionBombError:
            raise ToolError(f"{name} has over {_MAX_DECODED_PIXELS} pixels. Make a smaller copy.") from None
        except (OSError, SyntaxError, ValueError):
            return None
        while True:
            small = upright.resize((max(1, int(upright.width * scale)), max(1, int(upright.height * scale))))
            on_white = Picture.new("RGB", small.size, "white")
            on_white.paste(small, mask=small)
            on_white.save(encoded := io.BytesIO(), "JPEG", quality=85)
            if encoded.tell() <= self._most_bytes or small.size == (1, 1):
                return encoded.getvalue()
            scale *= 0.7


@plugin(provides=[IMAGES], config=Config)
def images(ctx: Context, config: Config) -> None:
    """Scales down the images that are read or attached."""
    ctx.provide(IMAGES, Scaler(config))
