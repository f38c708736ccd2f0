"""Settings that make today's code give the figures of an old policy or state, and that take the model to find.

They form the settings' layer "upgrade". No record holds that layer, since it changes nothing in the results.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from mcdcli.models.description import Description
from mcdcli.models.metadata.sources import reduces_labels
from mcdcli.settings import Policy, Settings
from mcdcli.tasks import Segmentation, Task, stored_task
from mcdcli.types import InputSpec
from mcdcli.upgrade import tokens

_RENEW = (
    "This policy was made before mcdcli corrected how it reads {}. If it was calibrated on such, run "
    "`mcdcli calibrate` again."
)
_OTHER_TOKENS = (
    "This policy was made before mcdcli cut, padded and cased this model's texts as transformers does, and keeps "
    "its old reading. Run `mcdcli calibrate` again."
)


def is_old(policy: Policy | None) -> bool:
    return policy is not None and policy.format <= 2


def with_old_figures(model: Path, settings: Settings) -> Settings:
    """Return settings under which an old policy's figures are those that it was calibrated on."""
    if (policy := settings.policy) is None or not is_old(policy):
        return settings
    remarks = remarks_on(model, settings)
    return replace(
        tokens.as_released(settings).with_layer("upgrade", layer_for_policy(model, settings)),
        policy=replace(policy, remarks=remarks),
    )


def remarks_on(model: Path, settings: Settings) -> tuple[str, ...]:
    """Tell of what was read wrongly in an old policy's time."""
    assert settings.policy is not None
    if settings.text_column and tokens.were_other_tokens(_specs(model, settings), settings):
        return (_OTHER_TOKENS,)
    if settings.policy.readout.get("task") == Segmentation.name and reduces_labels(model):
        return (_RENEW.format("masks and the first class under do_reduce_labels"),)
    if settings.policy.format == 1:
        return (_RENEW.format("DICOM, TIFF and 16-bit pictures, further channels and quantised models"),)
    if settings.features and not settings.image_column:
        is_tiny = settings.pixels not in (None, "raw") and settings.size and len(settings.features) < 64
        return (_RENEW.format("tables of tiny pictures"),) if is_tiny else ()
    if settings.bands or settings.levels or settings.text_column or model.is_dir():
        return ()
    shapes = [
        each.shape for each in _description(model, settings).inputs if each.shape and len(each.shape) == 3
    ]
    channels = settings.channels or min((side or 5 for each in shapes for side in each[::2]), default=0)
    return (_RENEW.format("pictures with two or four channels"),) if channels in (2, 4) else ()


def layer_for_policy(model: Path, settings: Settings) -> dict[str, Any]:
    policy = settings.policy
    assert policy is not None
    if policy.readout:
        layer = layer_for_results(model, settings, stored_task(policy.readout))
    else:
        from mcdcli.upgrade.class_names import numbered_classes

        layer = _sites(model, settings)
        if classes := numbered_classes(model, settings, policy.format):
            layer["classes"] = classes
    if policy.readout.get("task") == Segmentation.name and not settings.output_frame:
        layer["output_frame"] = "whole"
    # Format 1 read a row as it stood, wherever the model takes its channels.
    may_move = policy.format == 1 and settings.features and settings.layout == "nhwc"
    if may_move and _description(model, settings).inputs[0].channels_first:
        layer["layout"] = None
    return layer


def layer_for_results(model: Path, settings: Settings, task: Task) -> dict[str, Any]:
    """Keep the live sites, the task and the class names of results that stand."""
    layer = _sites(model, settings) | {"task": task.name}
    return layer if settings.classes else layer | {"classes": task.names}


def _sites(model: Path, settings: Settings) -> dict[str, Any]:
    from mcdcli.upgrade.dropout import released_sites

    sites = released_sites(model, settings)
    return {"only_dropout": sites} if sites else {}


def _specs(model: Path, settings: Settings) -> tuple[InputSpec, ...]:
    from mcdcli.models.network import open_on_cpu
    from mcdcli.sampling.loaded_model import input_specs

    return input_specs(open_on_cpu(model, settings), settings)


def _description(model: Path, settings: Settings) -> Description:
    from mcdcli.models.network import open_on_cpu

    return open_on_cpu(model, settings).description
