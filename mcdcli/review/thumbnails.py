"""Pictures small enough to embed in a page."""

import base64
import io

from PIL import Image

_LOSSLESS_UP_TO = 96  # pixels a side; such pictures are shown enlarged, where JPEG's blocks would show


def data_uri(picture: Image.Image, side: int) -> str:
    picture.thumbnail((side, side), Image.Resampling.LANCZOS)
    picture.info.clear()  # a camera's comments may name the patient
    data, kind = io.BytesIO(), "png" if max(picture.size) <= _LOSSLESS_UP_TO else "jpeg"
    picture.save(data, kind, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}"
