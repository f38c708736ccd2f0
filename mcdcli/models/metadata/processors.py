"""An image processor's settings, read as its class in transformers would follow them."""

import re
from typing import Any

from mcdcli.models.metadata import statement as s
from mcdcli.models.metadata.statement import UnsupportedError, Values

_IMAGENET = dict(zip(("image_mean", "image_std"), s.PRESETS["imagenet"], strict=True))
_CLIP = {"image_mean": (0.48145466, 0.4578275, 0.40821073), "image_std": (0.26862954, 0.26130258, 0.27577711)}
_CROPS = {"do_center_crop": True, "default_to_square": False}
# Files leave out what their class has by default.
_COMMON: dict[str, Any] = {
    "do_resize": True,
    "size": 224,
    "default_to_square": True,
    "resample": 3,
    "crop_size": 224,
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "Beit": {},
    "Bit": _CROPS | _CLIP,
    "CLIP": _CROPS | _CLIP,
    "ConvNext": {"size": 384, "default_to_square": False, "crop_pct": 0.875},
    "DeiT": {"size": 256, "do_center_crop": True},
    "EfficientNet": {"size": 346, "crop_size": 289, "include_top": True},
    "Levit": _CROPS | _IMAGENET,
    "MobileNetV1": _CROPS | {"size": 256, "resample": 2},
    "MobileNetV2": _CROPS | {"size": 256, "resample": 2},
    "MobileViT": _CROPS | {"crop_size": 256, "do_normalize": False, "do_flip_channel_order": True},
    "PoolFormer": _CROPS | _IMAGENET | {"crop_pct": 0.9},
    "Pvt": _IMAGENET,
    "Segformer": _IMAGENET | {"size": 512, "resample": 2},
    "Siglip": {"size": {"height": 224, "width": 224}, "default_to_square": False},
    "ViT": {"resample": 2},
}
# Model types that borrow another's class. Any other has the class of its own name.
_BORROWED = {
    **dict.fromkeys(("convnextv2", "cvt", "regnet", "resnet"), "ConvNext"),
    **dict.fromkeys(("dinat", "ijepa", "swiftformer", "swin", "swinv2", "vit_msn"), "ViT"),
    **dict.fromkeys(("dinov2", "focalnet", "hiera"), "Bit"),
    "data2vec-vision": "Beit",
    "mobilevitv2": "MobileViT",
    "pvt_v2": "Pvt",
}
_STEPS = {"do_resize", "do_center_crop", "do_rescale", "do_normalize", "do_flip_channel_order"}
_HARMLESS = {"do_convert_rgb", "do_reduce_labels"}
# By Pillow's numbers. transformers hands two of them to torchvision.
_FILTERS = ("nearest", "lanczos", "torchvision-bilinear", "torchvision-bicubic", "box", "hamming")


def preprocessing(written: dict[str, Any], model_type: str | None) -> Values:
    family = _family(written, model_type)
    given = _COMMON | _DEFAULTS[family] | {key: each for key, each in written.items() if each is not None}
    yield from _scaling(family, given)
    yield "bgr", family == "MobileViT" and bool(given["do_flip_channel_order"])
    for key in sorted(given.keys() - _STEPS - _HARMLESS):
        if key.startswith("do_") and given[key]:
            raise UnsupportedError(f"the step {key}")
    if not given["do_resize"]:
        raise UnsupportedError("that pictures keep their size")
    sized = dict(_sizing(family, given))
    yield from sized.items()
    yield "crop_rounding", None if sized["resize"] == "stretch" else "down"
    if given["resample"] not in range(len(_FILTERS)):
        raise UnsupportedError(f"the filter {given['resample']!r}")
    yield "interpolation", _FILTERS[given["resample"]]


def _family(written: dict[str, Any], model_type: str | None) -> str:
    if written.get("auto_map"):
        raise UnsupportedError("a processor with code of its own")
    named = written.get("image_processor_type") or written.get("feature_extractor_type")
    if not named and not model_type:
        if "crop_pct" in written or (written.get("do_center_crop") and not isinstance(written["size"], dict)):
            raise UnsupportedError("a crop, but no image_processor_type to say how it is made")
        if missing := [
            key for key in ("size", "image_mean") if key not in written and written.get("do_normalize", 1)
        ]:
            raise UnsupportedError(f"neither {missing[0]} nor an image_processor_type that implies it")
        return "ViT"
    name = named or _BORROWED.get(str(model_type), str(model_type))
    stem = re.sub(r"(ImageProcessor|FeatureExtractor)(Fast|Pil)?$|_", "", name).lower()
    for family in _DEFAULTS:
        if family.lower() == stem:
            return family
    raise UnsupportedError(f"the processor {named or f'of {model_type}'}")


def _scaling(family: str, given: dict[str, Any]) -> Values:
    factor = given["rescale_factor"] if given["do_rescale"] else 1
    mean, std = ([0.0], [1.0])
    if given["do_normalize"] and family != "MobileViT":
        mean, std = (_figures(given.get(key, 0.5)) for key in ("image_mean", "image_std"))
    if family == "EfficientNet":
        mean = [each + bool(given["do_rescale"] and given.get("rescale_offset")) for each in mean]
        again = _figures(given.get("image_std", 0.5)) if given["include_top"] else [1.0]
        std = [a * b for a, b in zip(std * (3 // len(std)), again * (3 // len(again)), strict=True)]
    return s.scaling(mean, std, factor)


def _figures(given: Any) -> list[float]:
    return list(map(float, given if isinstance(given, list | tuple) else [given]))


def _sizing(family: str, given: dict[str, Any]) -> Values:
    short, sides = _size(given["size"], given["default_to_square"])
    crop = _size(given["crop_size"], True)[1] if given.get("do_center_crop") else None
    if family == "ConvNext":
        if short is None or crop not in (None, (short, short)):
            raise UnsupportedError("a size that ConvNeXt's processor does not take")
        if short >= 384:
            return s.sizing((short, short), "stretch")
        short, crop = int(short / given["crop_pct"]), (short, short)
    if family == "PoolFormer" and sides and sides[0] != sides[1]:
        raise UnsupportedError("a crop from a picture that is stretched to an oblong")
    if family == "PoolFormer":
        short = int((short or sides[0]) / given["crop_pct"])
    if family == "Levit" and short:
        short = int(256 / 224 * short)
    if short and not crop:
        raise UnsupportedError("pictures that keep their proportions, and so differ in size")
    if short and crop:
        return s.sizing(crop, "crop", short)
    if crop in (None, sides):
        return s.sizing(sides, "stretch")
    if not crop or sides[0] != sides[1]:
        raise UnsupportedError("a crop from a picture that is stretched to an oblong")
    return s.sizing(crop, "squash", sides[0])


def _size(given: Any, square: bool) -> tuple[int | None, tuple[int, ...]]:
    """Return the short side, or else the height and width."""
    if isinstance(given, int):
        return (None, (given, given)) if square else (given, ())
    if isinstance(given, list):
        return None, tuple(given)
    keys = {key for key, each in given.items() if each is not None}
    if keys == {"shortest_edge"}:
        return given["shortest_edge"], ()
    if keys != {"height", "width"}:
        raise UnsupportedError(f"a size by {' and '.join(sorted(keys))}")
    return None, (given["height"], given["width"])
