"""What an evaluation says of a segmentation beyond its mistakes: each class, and the worst images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mcdcli.labels.segmentation.agreement import Agreement
from mcdcli.records import Array
from mcdcli.segmentation.overlap import dice_of, iou_of
from mcdcli.tasks import Task

_MOST_NAMED = 10


def per_class(agreement: Agreement, readout: Task) -> dict[str, Any]:
    """Each is the mean over the images in whose mask or prediction the class stands."""
    found = {}
    for at, name in list(enumerate(readout.predictions))[1:]:
        present = agreement.true[:, at] + agreement.predicted[:, at] > 0
        counts = [
            each[present][:, [0, at]] for each in (agreement.shared, agreement.true, agreement.predicted)
        ]
        found[name] = {"items": int(present.sum())} | {
            metric: float(overlap(*counts).mean()) if present.any() else None
            for metric, overlap in (("dice", dice_of), ("iou", iou_of))
        }
    return found


def lowest_dice(
    agreement: Agreement, ids: Sequence[str], spread: Array, referred: Array
) -> list[dict[str, Any]]:
    dice = agreement.dice
    return [
        {
            "id": ids[at],
            "dice": float(dice[at]),
            "dice_spread": float(spread[at]),
            "refer": bool(referred[at]),
        }
        for at in np.argsort(dice, kind="stable")[:_MOST_NAMED]
    ]
