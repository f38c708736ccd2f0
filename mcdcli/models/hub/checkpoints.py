"""Build an image classifier from --arch and a file of its weights, as a training script left it."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import torch

from mcdcli.models.hub.architectures import timm_network, unfit_weights
from mcdcli.models.hub.contents import PICTURE_KEYS
from mcdcli.models.hub.refusals import RefusalError, first_of
from mcdcli.models.hub.weights import Tensors, load, state_dicts, within_limit
from mcdcli.settings.values import suggestion

Builder = Callable[[int], Any]  # from the number of classes to a network
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")  # of DataParallel and torch.compile
_OF_TRAINING = re.compile("loss|criterion|metric|n_averaged")
_USE_PYTHON = "Or build the model in Python, and give mcdcli.score the module itself."


def from_checkpoint(arch: str, file: str, size: list[int] | None) -> tuple[Any, dict[str, Any]]:
    """Return the network, and how its library prepares pictures, in the form of timm's config.json."""
    library, _, name = arch.partition(":")
    build, pictures = (_of_timm if library == "timm" else _of_torchvision)(name, size)
    shapes, other = (_shapes(build, classes) for classes in (2, 3))
    head = [key for key in shapes if shapes[key] != other[key]]
    held = state_dicts(loaded := load(file))
    place, tensors, beside = _only(list(_networks_in(held, shapes.keys() - head)), arch)
    if library == "timm":
        _check_recorded(loaded, name)
    tensors = _without_head_dropout(tensors, head)
    model = build(classes := len(tensors[head[0]]) if head[0] in tensors else 2)
    if unfit := unfit_weights(_shapes_of(model), tensors):
        raise RefusalError(
            f"its weights hold no {first_of(unfit)} of the size that {arch} has. Check --arch and --size. {_USE_PYTHON}"
        )
    # Whatever else was trained with it, such as a head or a scaling of its own, would be left out.
    spare = {key: tensors[key] for key in tensors.keys() - model.state_dict().keys()}
    if extra := sorted([*_learnt(place, spare), *beside]):
        raise RefusalError(
            f"{arch} has no place for its weights {first_of(extra)}. Check --arch. {_USE_PYTHON}"
        )
    model.load_state_dict(within_limit(tensors), strict=False)
    model.pretrained_cfg = pictures
    return model, {"pretrained_cfg": pictures, "num_classes": classes}


def _of_timm(name: str, size: list[int] | None) -> tuple[Builder, dict[str, Any]]:
    import timm

    _check_name("timm", name.partition(".")[0], timm.list_models())
    if "." in name:
        _check_name("timm", name, timm.list_models(include_tags=True))
    own = timm.get_pretrained_cfg(name).to_dict()
    sized = {"img_size": tuple(size)} if size and own["fixed_input_size"] else {}
    pictures = {key: own[key] for key in PICTURE_KEYS}
    arguments = {"pretrained_cfg": name.partition(".")[2] or None, **sized}
    return lambda classes: timm_network(name, arguments | {"num_classes": classes}), pictures


def _check_recorded(loaded: Any, name: str) -> None:
    """Refuse another architecture than timm's trainer recorded. Twins such as tf_efficientnet_b0 fit all weights."""
    import timm

    recorded = loaded.get("arch") if isinstance(loaded, dict) else None
    if isinstance(recorded, str) and timm.is_model(recorded) and recorded.split(".")[0] != name.split(".")[0]:
        raise RefusalError(f"it was saved from {recorded}, and not from {name}; give --arch timm:{recorded}.")


def _of_torchvision(name: str, size: list[int] | None) -> tuple[Builder, dict[str, Any]]:
    from torchvision import models

    name, _, tag = name.partition(".")
    _check_name("torchvision", name, models.list_models(models))
    if name in ("googlenet", "inception_v3"):
        raise RefusalError(
            f"the weights of {name} do not say whether it was built with transform_input, which changes every "
            "score. Build the model in Python, and give mcdcli.score the module itself."
        )
    releases = models.get_model_weights(name)
    _check_name(
        "torchvision", f"{name}.{tag or 'DEFAULT'}", [f"{name}.{each}" for each in releases.__members__]
    )
    own = releases[tag or "DEFAULT"].transforms()
    (side,), (before_crop,) = own.crop_size, own.resize_size
    sized = {"image_size": size[0] if size else side} if name.startswith("vit_") else {}
    pictures = {
        "input_size": [3, side, side],
        "mean": own.mean,
        "std": own.std,
        "crop_pct": side / (before_crop + 0.5),  # timm divides by this, and rounds down
        "interpolation": own.interpolation.value,
    }
    return lambda classes: models.get_model(name, num_classes=classes, **sized), pictures


def _check_name(library: str, name: str, known: list[str]) -> None:
    if name not in known:
        nearest = suggestion(name, known)
        raise RefusalError(f"{library} has no classifier {name}; the nearest is --arch {library}:{nearest}.")


def _shapes(build: Builder, classes: int) -> dict[str, Any]:
    try:
        with torch.device("meta"):
            return _shapes_of(build(classes))
    except (RuntimeError, NotImplementedError):  # some read a tensor's values as they are built
        return _shapes_of(build(classes))


def _shapes_of(model: Any) -> dict[str, Any]:
    """Return the shapes of the weights that a file must hold. Old files lack BatchNorm's idle counter."""
    return {key: each.shape for key, each in model.state_dict().items() if "num_batches_tracked" not in key}


def _networks_in(held: dict[str, Tensors], body: set[str]) -> Iterator[tuple[str, Tensors, list[str]]]:
    """Yield each prefix under which most of the body lies, with its tensors and the names of other learnt ones."""
    for place, stored in held.items():
        tensors = {_WRAPPERS.sub("", key): each for key, each in stored.items()}
        for prefix in {key.removesuffix(min(body)) for key in tensors if f".{key}".endswith(f".{min(body)}")}:
            own = {key.removeprefix(prefix): each for key, each in tensors.items() if key.startswith(prefix)}
            if 2 * len(body & own.keys()) > len(body):
                beside = _learnt(
                    place, {key: each for key, each in tensors.items() if not key.startswith(prefix)}
                )
                for other in held.keys() - {place}:  # a head may have been saved under a key of its own
                    beside += [other + key for key, each in held[other].items() if _is_layer(key, each)]
                yield place + prefix, own, beside


def _learnt(place: str, tensors: Tensors) -> list[str]:
    """Name the tensors that may bear on the answer. A loss's class weights do not, but ArcFace's metric_fc does."""
    return [
        place + key for key, each in tensors.items() if _is_layer(key, each) or not _OF_TRAINING.search(key)
    ]


def _is_layer(key: str, tensor: Any) -> bool:
    return key.endswith("weight") and tensor.ndim > 1


def _only(found: list[tuple[str, Tensors, list[str]]], arch: str) -> tuple[str, Tensors, list[str]]:
    if not found:
        raise RefusalError(f"it holds no weights with the names that {arch} has. Check --arch. {_USE_PYTHON}")
    if len(found) > 1:
        places = " and ".join(sorted(place.rstrip(".") or "the top" for place, *_ in found))
        raise RefusalError(
            f"it holds several sets of weights, under {places}. Save the one that you mean alone, such as with "
            'torch.save(model.state_dict(), "weights.pth").'
        )
    return found[0]


def _without_head_dropout(tensors: Tensors, head: list[str]) -> Tensors:
    """Rename a head that was replaced by Sequential(Dropout, Linear). The rate is not stored, so --dropout gives it."""
    renamed = {"{}.1.{}".format(*key.rsplit(".", 1)): key for key in head if "." in key}
    return {renamed.get(key, key): each for key, each in tensors.items()}
