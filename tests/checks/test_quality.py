import io
import warnings
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage

import mcdcli
from tests.scenes import DIGITS, SURE, assert_same_rows, put, rows_of

pytestmark = pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")


def scene(seed):
    """A sharp picture of boxes, 160 by 120."""
    random = np.random.default_rng(seed)
    picture = Image.new("RGB", (160, 120), (60, 70, 50))
    for _ in range(40):
        x, y = random.integers(150), random.integers(110)
        ImageDraw.Draw(picture).rectangle((x, y, x + 25, y + 18), tuple(random.integers(10, 170, 3).tolist()))
    return levels(picture, lambda values: values + random.normal(0, 1, values.shape))


def levels(picture, change):
    return Image.fromarray(change(np.asarray(picture, float)).clip(0, 255).round().astype(np.uint8))


def captioned(picture):
    ImageDraw.Draw(picture).rectangle((2, 2, 30, 6), "white")
    return picture


FAULTS = [
    ("blurred", lambda picture: picture.filter(ImageFilter.GaussianBlur(1.5))),
    ("blurred", lambda picture: levels(picture, lambda values: ndimage.uniform_filter1d(values, 7, axis=0))),
    ("dark", lambda picture: levels(picture, lambda values: values / 5)),
    ("dark", lambda picture: captioned(levels(picture, lambda values: values / 5))),
    ("bright", lambda picture: levels(picture, lambda values: values * 2.5)),
    ("low contrast", lambda picture: levels(picture, lambda values: values / 3 + 70)),
    ("noisy", lambda picture: levels(picture, lambda v: v + np.random.default_rng(0).normal(0, 12, v.shape))),
    ("blank", lambda picture: levels(picture, lambda values: values * 0)),
]


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def encoded(picture):
    picture.save(data := io.BytesIO(), "PNG")
    return data.getvalue()


def learn(output="policy.toml", **settings):
    mcdcli.calibrate(DIGITS, list(map(scene, range(240))), refer_rate=0.3, output=output, **settings)
    return Path(output)


@pytest.mark.parametrize(
    "settings", [{}, {"resize": "pad", "pixels": "raw"}, {"resize": "crop", "pixels": "signed"}]
)
def test_each_fault_is_named_whatever_the_models_size_and_scaling(settings):
    scorer, new = mcdcli.Scorer(DIGITS, config=learn(**settings)), list(map(scene, range(1000, 1100)))
    assert scorer.score_inputs(new)["reason"].to_pylist().count("quality") <= 6
    for word, spoil in FAULTS:
        with pytest.warns(mcdcli.McdcliWarning) as caught:
            rows = scorer.score_inputs(list(map(spoil, new[:10]))).to_pylist()
        assert [(row["reason"], row["detail"].partition(":")[0]) for row in rows] == [("quality", word)] * 10
        assert all(row["refer"] and row["mean"] > 0 for row in rows)
        assert any(f"10 of this run's 10 items are {word}" in str(each.message) for each in caught)


@pytest.mark.parametrize("flags", [[], ["--resize", "pad"], ["--incremental", "-o", "r.csv"]])
def test_a_blank_frame_is_referred_in_every_run_and_is_no_failure(cli, flags):
    noise = np.random.default_rng(0).normal(1, 3, (300, 400)).clip(0, 255).astype(np.uint8)
    frames = [Image.new("RGB", (40, 20), colour) for colour in ("black", "white", "teal")] + [
        Image.fromarray(noise)
    ]
    for at, frame in enumerate(frames):
        put(f"in/{at}.png", encoded(frame))
    put("in/digit.png", SURE)
    result = cli("score", DIGITS, "in", *flags)
    rows = rows_of(result.stdout or Path("r.csv"))
    assert result.exit_code == 0
    assert [(row["reason"], row["detail"][:6]) for row in rows] == [("quality", "blank:")] * 4 + [("", "")]


def test_a_few_bad_pictures_in_calibration_do_not_blind_the_check():
    known = [*map(scene, range(60)), *(spoil(scene(70 + at)) for at, (_, spoil) in enumerate(FAULTS[:3]))]
    with pytest.warns(mcdcli.McdcliWarning, match="did not learn from 3 of their 63"):
        mcdcli.calibrate(DIGITS, known, np.arange(63) % 10, positive="1,2,3", max_miss=0.9, output="p.toml")
    rows = mcdcli.score(DIGITS, [spoil(scene(999)) for _, spoil in FAULTS], "p.toml")
    assert rows["reason"].to_pylist() == ["quality"] * len(FAULTS)


def test_a_burned_in_caption_hides_neither_a_black_frame_nor_blur():
    def large(seed):
        return Image.fromarray(np.block([[np.asarray(scene(seed + at).convert("L"))] for at in (0, 5000)]))

    mcdcli.calibrate(DIGITS, list(map(large, range(240))), refer_rate=0.3, output="p.toml")
    pictures = [large(999).filter(ImageFilter.GaussianBlur(1.5)), Image.new("L", (160, 240))]
    for picture in pictures:
        ImageDraw.Draw(picture).multiline_text(
            (2, 0), "Left eye 2025-03-01 08:15\nCamera 2, field 45 degrees", "white"
        )
    details = mcdcli.score(DIGITS, pictures, "p.toml")["detail"].to_pylist()
    assert [each.partition(":")[0] for each in details] == ["blurred", "blank"]


def test_a_rate_of_nought_leaves_only_the_blank_check():
    policy = learn(input_checks=0)
    rows = mcdcli.score(DIGITS, [spoil(scene(999)) for _, spoil in FAULTS], policy)
    assert [reason == "quality" for reason in rows["reason"].to_pylist()] == [False] * 7 + [True]


def test_pictures_of_a_pixel_or_two_do_no_harm():
    tiny = [Image.fromarray(np.uint8(values)) for values in ([[9]], [[0, 200]], [[0], [200], [0]])]
    assert mcdcli.score(DIGITS, tiny, learn())["mean"].null_count == 0


@pytest.mark.parametrize("pixels", ["unit", "signed"])
def test_an_array_is_judged_as_the_picture_that_it_was_scaled_from(pixels):
    small = [scene(seed).convert("L").resize((28, 28)) for seed in range(240)]
    mcdcli.calibrate(DIGITS, small, refer_rate=0.3, output="p.toml", pixels=pixels)
    pictures, scorer = (
        [small[0], *(spoil(small[0]) for _, spoil in FAULTS)],
        mcdcli.Scorer(DIGITS, config="p.toml"),
    )
    x = np.array(pictures)[:, None] / 255
    expected = scorer.score_inputs(pictures)["reason"].to_pylist()
    with warnings.catch_warnings(action="error"):
        found = scorer.score(x if pixels == "unit" else 2 * x - 1)
    assert list(found.reason) == expected and expected[0] != "quality" and expected.count("quality") >= 6


def test_a_resized_array_is_not_called_blurred_and_its_caller_is_told():
    x = np.array([scene(999).convert("L").resize((28, 28)), np.zeros((28, 28))])[:, None] / 255
    with pytest.warns(mcdcli.McdcliWarning, match="pictures themselves to score_inputs"):
        found = mcdcli.Scorer(DIGITS, config=learn()).score(x)
    assert [each == "quality" for each in found.reason] == [False, True]


def test_inputs_that_a_policys_check_cannot_see_are_refused():
    table = put("t.csv", "\n".join([",".join(f"p{at}" for at in range(784)), ",".join(["9"] * 784)]))
    with pytest.raises(mcdcli.UsageError, match="quality is unusual, which these inputs cannot show"):
        mcdcli.score(DIGITS, table, learn())


def test_new_limits_reach_the_stored_rows_without_the_model(cli, monkeypatch):
    for at, (_, spoil) in enumerate([("", lambda picture: picture), *FAULTS]):
        put(f"in/{at}.png", encoded(spoil(scene(500 + at))))
    off, on = learn("off.toml", input_checks=0), learn("on.toml")
    flags = "score", DIGITS, "in", "--incremental", "-o", "r.csv", "--print-referrals", "--config"
    expected = {
        policy: rows_of(cli("score", DIGITS, "in", "--config", policy).stdout) for policy in (on, off)
    }
    assert cli(*flags, off).exit_code == 0
    monkeypatch.setattr("mcdcli.scoring.run.load_pipeline", None)
    for before, policy in ((off, on), (on, off)):
        result = cli(*flags, policy)
        assert_same_rows(rows_of(Path("r.csv")), expected[policy], but=("scored_at", "current"))
        newly = [
            new["id"]
            for old, new in zip(expected[before], expected[policy], strict=True)
            if (old["refer"], new["refer"]) == ("false", "true")
        ]
        assert [line.split("\t")[0] for line in result.stdout.splitlines()] == newly
        assert newly or policy is off
