import numpy as np
import pandas as pd
import pytest
from PIL import Image

import mcdcli
from tests.scenes import CANCER, DIABETES, DIABETICS, DIGITS, IMAGES, PATIENTS, tiny_model

LEVELS = np.asarray(Image.open(IMAGES / "clear_3.png").convert("L"), float)[None, None]


@pytest.mark.parametrize(
    "x",
    [
        (LEVELS * 257).astype(np.uint16),
        LEVELS * 16.01,
        LEVELS * 4 - 1000,
        np.concatenate([LEVELS / 255] * 5 + [LEVELS] + [LEVELS / 255] * 10),
    ],
    ids=["16 bits", "12 bits", "Hounsfield units", "one of many"],
)
def test_a_scorer_refuses_raw_levels_of_any_depth(x):
    with pytest.raises(mcdcli.UsageError, match="levels up to"):
        mcdcli.Scorer(DIGITS).score(x)


@pytest.mark.parametrize(("model", "table"), [(CANCER, PATIENTS), (DIABETES, DIABETICS)])
def test_a_frame_is_not_scaled_twice(model, table):
    scorer, raw = mcdcli.Scorer(model), pd.read_csv(table).drop(columns=["id", "label"])
    scaled = (raw - raw.mean()) / raw.std()
    for call in (scorer.score, scorer.sample):
        with pytest.raises(mcdcli.UsageError, match="scaled already"):
            call(scaled)
    for honest in (scaled.to_numpy(), raw * 0, raw * 10, *(raw[at : at + 1] for at in range(len(raw)))):
        assert len(scorer.score(honest)) == len(honest)


@pytest.mark.parametrize(("mean", "std"), [(0, 100), (0, 1), (0.5, 0.5), (0.01, 0.001), (-1, 0.2)])
def test_raw_figures_near_zero_are_not_taken_for_scaled_ones(mean, std, tmp_path):
    model = tiny_model(tmp_path / "model.onnx", [200])
    cells = mean + min(std, 1) * np.random.default_rng(0).normal(size=(5, 200))
    scorer = mcdcli.Scorer(model, task="regression", input_mean=mean, input_std=std)
    assert scorer.sample(pd.DataFrame(cells).add_prefix("x")).shape == (20, 5, 200)
