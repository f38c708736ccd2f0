"""Settings that make today's code give the figures of an old policy or state, and that take the model to find.

They form the settings' layer "upgrade". No record holds that layer, since it changes nothing in the results.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from mcdcli.records import Readout
from mcdcli.settings import Policy, Settings

_RENEW = (
    "This policy was made before mcdcli corrected how it reads {}. If it was calibrated on such, run "
    "`mcdcli calibrate` again."
)
_CORRECTED = {
    1: "DICOM, TIFF and 16-bit pictures, further channels and quantised models",
    2: "a fourth channel",
}


def is_old(policy: Policy | None) -> bool:
    return policy is not None and policy.format <= 2


def with_old_figures(model: Path, settings: Settings) -> Settings:
    """Give settings under which an old policy's figures are those that it was calibrated on."""
    if (policy := settings.policy) is None or not is_old(policy):
        return settings
    return with_remarks(settings.with_layer("upgrade", layer_for_policy(model, settings)))


def with_remarks(settings: Settings) -> Settings:
    """Tell of what was wrong in an old policy's time, and so cannot be kept."""
    if (policy := settings.policy) is None or not is_old(policy):
        return settings
    if policy.format == 1 or settings.channels in (2, 4) or len(settings.bands) in (2, 4):
        return replace(settings, policy=replace(policy, remarks=(_RENEW.format(_CORRECTED[policy.format]),)))
    return settings


def layer_for_policy(model: Path, settings: Settings) -> dict[str, Any]:
    policy = settings.policy
    assert policy is not None
    if policy.readout:
        layer = layer_for_results(model, settings, Readout.of(policy.readout))
    else:
        from mcdcli.upgrade.class_names import numbered_classes

        layer = _sites(model, settings)
        if classes := numbered_classes(model, settings, policy.format):
            layer["classes"] = classes
    if policy.readout.get("task") == "segmentation" and not settings.output_frame:
        layer["output_frame"] = "whole"
    if policy.format == 1 and settings.features and settings.layout == "nhwc":
        from mcdcli.models.network import Network

        # Format 1 read a row as it stood, wherever the model takes its channels.
        if Network(model, replace(settings, device="cpu"), threads=1).description.inputs[0].channels_first:
            layer["layout"] = None
    return layer


def layer_for_results(model: Path, settings: Settings, readout: Readout) -> dict[str, Any]:
    """Keep the live sites, the task and the class names of results that stand."""
    layer = _sites(model, settings) | {"task": readout.task}
    return layer if settings.classes else layer | {"classes": readout.names}


def _sites(model: Path, settings: Settings) -> dict[str, Any]:
    from mcdcli.upgrade.dropout import released_sites

    sites = released_sites(model, settings)
    return {"only_dropout": sites} if sites else {}
