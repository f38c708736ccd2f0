"""Build an image classifier from its architecture's name and its weights."""

from typing import Any

from mcdcli.models.hub.refusals import RefusalError, refuse_untrained


def from_timm(config: dict[str, Any], tensors: dict[str, Any]) -> Any:
    import timm

    if not timm.is_model(name := config["architecture"]):
        raise RefusalError(f"timm {timm.__version__} has no architecture {name}. Upgrade it.")
    given = config.get("pretrained_cfg") or config
    arguments = dict(config.get("model_args") or {})
    head = {"num_classes": config.get("num_classes", given.get("num_classes"))}
    head |= {"global_pool": config.get("global_pool"), "in_chans": given.get("input_size", [None])[0]}
    arguments = {key: value for key, value in head.items() if value is not None} | arguments
    shaping = {key: given[key] for key in ("input_size", "fixed_input_size") if key in given}
    model = timm_network(name, arguments | {"pretrained_cfg_overlay": shaping})
    if not model.num_classes:
        raise RefusalError(
            "it is a backbone with no classifier. Name a checkpoint that was trained with one."
        )
    tensors = {key.removeprefix("timm_model."): each for key, each in tensors.items()}
    own = model.state_dict()
    refuse_untrained(unfit_weights({key: each.shape for key, each in own.items()}, tensors))
    if extra := sorted(tensors.keys() - own.keys()):
        raise RefusalError(
            f"{name} has no place for the weights {extra[0]}. Check the architecture in config.json."
        )
    model.load_state_dict(tensors)
    return model


def timm_network(name: str, arguments: dict[str, Any]) -> Any:
    """Build an untrained network, with attention in plain steps so that its dropout is exported."""
    import timm

    timm.layers.set_fused_attn(False)
    # Not create_model, which would also follow a hub's name or a checkpoint's path among the arguments.
    return timm.models.model_entrypoint(name.partition(".")[0])(**arguments | {"pretrained": False})


def unfit_weights(shapes: dict[str, Any], tensors: dict[str, Any]) -> list[str]:
    """Name the weights that the tensors lack, or hold in another shape."""
    return [key for key, shape in shapes.items() if key not in tensors or tensors[key].shape != shape]
