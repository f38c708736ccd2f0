"""The lowest and highest level of each picture in a shard, by which blank ones are told."""

import numpy as np
import pytest
from PIL import Image

from mcdcli.inputs.kinds import open_source
from mcdcli.inputs.source import Opening
from mcdcli.settings import load_settings
from mcdcli.types import InputSpec
from tests.inputs.reading import read


def halves(size, left, right, caption=False):
    values = np.empty((size[1], size[0], np.size(left)), np.uint8)
    values[:, : size[0] // 2], values[:, size[0] // 2 :] = left, right
    values[: 10 * caption] = 255
    return Image.fromarray(values.squeeze())


@pytest.mark.parametrize("resize", ["stretch", "pad"])
def test_each_picture_of_a_mixed_shard_has_its_own(resize, tmp_path):
    pictures = [
        (halves((32, 32), 7, 90), [7, 90]),
        (halves((32, 32), (0, 50, 200), (9, 150, 255)), [50, 150]),
        (halves((256, 256), 3, 5, caption=True), [3, 5]),
        (halves((64, 64), 3, 5, caption=True), [3, 255]),
        (halves((64, 16), 100, 104), [100, 104]),
        (halves((512, 256), 20, 30, caption=True), [20, 30]),
        (halves((32, 32), 255, 255), [255, 255]),
    ]
    for at, (picture, _) in enumerate(pictures):
        picture.save(tmp_path / f"{at}.png")
    (tmp_path / "1a.png").write_bytes(b"")
    settings = load_settings(None, None, {"pixels": "unit", "resize": resize})
    (shard,) = open_source(Opening([str(tmp_path)], [InputSpec((3, 32, 32))], settings)).shards(64)
    assert shard.load().extremes.tolist() == [extremes for _, extremes in pictures]


@pytest.mark.parametrize("resize", ["stretch", "crop", "pad"])
@pytest.mark.parametrize("grey", [False, True])
def test_a_glance_at_a_photograph_changes_no_verdict(resize, grey, tmp_path):
    def level(value):
        return value if grey else (200, value, 0)

    spot = halves((400, 256), level(20), level(20))
    spot.paste(level(90), (10, 60, 40, 90))  # off the middle row, and outside the crop
    pictures = [halves((400, 256), level(20), level(right), caption=True) for right in (30, 31)]
    for at, picture in enumerate([*pictures, spot]):
        picture.save(tmp_path / f"{at}.png")
    blank, *others = read(tmp_path, (3, 64, 64), pixels="unit", resize=resize).findings
    assert blank.startswith("blank: levels only from 20 to 30") and others == [None, None]
