"""The functions give what the commands give."""

import io
import json
import logging
import subprocess
import sys
import uuid
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import mcdcli
from mcdcli.sampling import figures
from tests.scenes import CANCER, DIABETES, DIABETICS, DIGITS, IMAGES, PATIENTS, SURE, put

FILES = sorted(IMAGES.iterdir())


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def command(cli):
    def rows(*arguments):
        assert cli("score", *arguments, "-o", "command.parquet").exit_code in (0, 3)
        return pq.read_table("command.parquet")

    return rows


def assert_same(found, expected, but=()):
    """Figures to rounding, since batches may differ."""
    assert found.schema == expected.schema
    pd.testing.assert_frame_equal(
        *(each.drop_columns(list(but)).to_pandas() for each in (found, expected)), atol=1e-6
    )


@pytest.mark.parametrize(
    "form",
    [
        lambda frame: frame,
        lambda frame: frame.set_index("id"),
        pl.from_pandas,
        pa.table,
        pa.record_batch,
        lambda frame: frame.astype(str),
        lambda frame: frame.convert_dtypes(),
    ],
)
def test_a_frame_with_its_columns_reversed_gives_the_rows_of_the_csv(command, form):
    frame = form(pd.read_csv(PATIENTS).iloc[:, ::-1])
    found = mcdcli.score(CANCER, frame, keep="label", per_pass=True)
    assert found.equals(command(CANCER, PATIENTS, "--keep", "label", "--per-pass"))
    assert sum(found["refer"].to_pylist()) == 7


def test_a_bad_cell_in_a_frame_is_a_referred_row_and_the_frame_is_untouched():
    frame = pd.read_csv(PATIENTS).drop(columns="id").astype({"mean_area": object})
    frame.loc[1, "mean_area"], frame.loc[2, "mean_radius"] = "n/a", np.nan
    before = frame.copy()
    with pytest.warns(mcdcli.McdcliWarning, match="2 items could not be scored"):
        rows = mcdcli.score(CANCER, frame).to_pylist()
    assert [(row["id"], row["reason"], row["detail"]) for row in rows[:3]] == [
        ("1", "", ""),
        ("2", "invalid", 'row 2: "n/a" in column mean_area'),
        ("3", "invalid", "row 3: empty cell in column mean_radius"),
    ]
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    "form",
    [
        lambda file: file.read_bytes(),
        lambda file: io.BytesIO(file.read_bytes()),
        Image.open,
        lambda file: Image.open(file).copy(),
    ],
)
def test_pictures_in_memory_give_the_rows_of_their_files(command, form):
    found = mcdcli.score(DIGITS, map(form, FILES))
    assert found["id"].to_pylist() == [str(number) for number in range(1, 13)]
    assert_same(found, command(DIGITS, IMAGES), but=["id"])


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("loaded", [False, True])
def test_a_picture_is_turned_upright_as_its_file_is(command, format, loaded):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(IMAGES / "clear_7.png").rotate(90).save("turned", format, exif=exif)
    picture = Image.open("turned")
    if loaded:
        picture.load()
    found = mcdcli.score(DIGITS, [picture, picture]).slice(1)
    assert found["prediction"].to_pylist() == ["7"]
    assert_same(found, command(DIGITS, "turned"), but=["id"])
    assert picture.tobytes() == Image.open("turned").tobytes()


def test_numbers_beside_a_word_stay_numbers_under_any_decimal_mark():
    frame = pd.read_csv(DIABETICS)
    mixed = frame.astype({"s5": object})
    mixed.loc[0, "s5"], mixed.loc[1, "s5"] = "n/a", f"{frame.s5[1]:.4f}".replace(".", ",")
    with pytest.warns(mcdcli.McdcliWarning, match="1 item could not") as caught:
        found = mcdcli.score(DIABETES, mixed, decimal=",", threshold=9)
    assert caught[0].filename == __file__
    assert_same(found.slice(1), mcdcli.score(DIABETES, frame, threshold=9).slice(1))


def test_ids_of_any_type_are_spelled_as_the_frame_shows_them_and_match_a_mapping():
    frame, names = pd.read_csv(PATIENTS), [uuid.UUID(int=at) for at in range(20)]
    periods = frame.assign(id=pd.period_range("2020-01-01", periods=20))
    assert mcdcli.score(CANCER, periods)["id"][0].as_py() == "2020-01-01"
    objects = pl.from_pandas(frame).with_columns(pl.Series("id", names, pl.Object))
    assert mcdcli.score(CANCER, objects)["id"].to_pylist() == list(map(str, names))
    for ids in (np.arange(20.0), pd.date_range("2020-01-01", periods=20, unit="us")):
        labels = dict(zip(ids, frame["label"], strict=True))
        assert mcdcli.evaluate(CANCER, frame.assign(id=ids), labels)["accuracy"] == 0.9


def test_one_open_file_is_one_picture_and_whole_numbers_keep_their_scale(command):
    expected = command(DIGITS, IMAGES / "clear_7.png")
    with (IMAGES / "clear_7.png").open("rb") as file:
        assert_same(mcdcli.score(DIGITS, file), expected, but=["id"])
    assert_same(
        mcdcli.score(DIGITS, Image.open(IMAGES / "clear_7.png").convert("I")), expected, but=["id", "detail"]
    )


def test_an_empty_value_is_no_flag_where_it_was_none_before(cli):
    flags = "--group", "", "--label-column", "", "--label-id-column", ""
    assert cli("evaluate", CANCER, PATIENTS, "--labels", "label", *flags).exit_code == 0


def test_a_stray_last_byte_and_a_header_like_a_signature_do_no_harm():
    put("s.toml", "task = 'binary'\nignore-columns = 'label,BZh'\n# ".encode("utf-16") + b"\n")
    pd.read_csv(PATIENTS).assign(BZh=1).set_index("BZh").to_csv("t.csv")
    assert mcdcli.score(CANCER, "t.csv", "s.toml")["id"][0].as_py() == "P026"


def test_a_picture_that_cannot_be_read_is_a_referred_row():
    with Image.open(FILES[0]) as closed:
        pass
    with pytest.warns(mcdcli.McdcliWarning, match="5 items could not be scored"):
        rows = mcdcli.score(
            DIGITS, [b"", SURE[:90], closed, Image.open(io.BytesIO(SURE[:-30])), Image.new("L", (0, 0)), SURE]
        )
    assert rows["reason"].to_pylist() == ["unreadable"] * 5 + [""]
    assert "closed" in rows["detail"][2].as_py()


@pytest.mark.parametrize(
    ("inputs", "settings", "words"),
    [
        ([np.zeros(30)], {}, "one array or tensor"),
        ([SURE, str(PATIENTS)], {}, "bytes and str"),
        ([], {}, "Name an input"),
        (PATIENTS, {"pases": 3}, "nearest is passes"),
        (PATIENTS, {"max_error": 0.1}, "does not apply to score"),
        (PATIENTS, {"format": "csv"}, "output"),
        (pd.read_csv(PATIENTS), {"skip_rows": 2}, "does nothing"),
        (PATIENTS, {"rescore": True}, "--incremental"),
        (pd.read_csv(PATIENTS), {"incremental": True, "output": "r.csv"}, "paths"),
        (pd.read_csv(PATIENTS).drop(columns="mean_area"), {}, "no column 'mean_area'"),
    ],
)
def test_wrong_usage_is_refused(inputs, settings, words):
    with pytest.raises(mcdcli.UsageError, match=words):
        mcdcli.score(CANCER, inputs, **settings)


def test_a_file_is_written_too_and_an_incremental_run_returns_every_row(command, capsys, caplog):
    with caplog.at_level(logging.INFO, "mcdcli"):
        assert mcdcli.score(DIGITS, IMAGES, output="r.parquet").equals(pq.read_table("r.parquet"))
    assert "uncalibrated" in caplog.text
    for count, file in enumerate(FILES[:2], start=1):
        put(f"in/{file.name}", file.read_bytes())
        rows = mcdcli.score(DIGITS, "in", output="r.csv", incremental=True, print_referrals=True)
        assert rows["id"].to_pylist() == [each.name for each in FILES[:count]]
        assert [line.split("\t")[0] for line in capsys.readouterr().out.splitlines()] == [file.name]


@pytest.mark.parametrize(("model", "table"), [(CANCER, PATIENTS), (DIABETES, DIABETICS)])
def test_evaluate_returns_what_the_command_prints_from_any_form_of_labels(cli, model, table):
    expected = json.loads(cli("evaluate", model, table, "--labels", "label", "--json").stdout)
    assert mcdcli.evaluate(model, table, labels="label") == expected
    frame = pd.read_csv(table)
    bare, labels = frame.drop(columns="label"), frame["label"]
    for given in (
        labels,
        labels.to_numpy(),
        list(labels),
        dict(zip(frame["id"], labels, strict=True)),
        frame[["id", "label"]][::-1],
    ):
        assert mcdcli.evaluate(model, bare, labels=given) == expected


def test_labels_are_never_joined_by_position_in_doubt():
    frame = pd.read_csv(PATIENTS)
    for inputs, labels, words in (
        (frame, frame["label"].sort_values(), "another index"),
        (frame, frame["label"][1:], "19 labels for 20 items"),
        (PATIENTS, frame["label"], "by position"),
        (pl.from_pandas(frame), frame.set_index("id")["label"][::-1], "to_dict"),
        (frame.drop(columns="id"), frame["label"].to_dict(), "no ids"),
    ):
        with pytest.raises(mcdcli.UsageError, match=words):
            mcdcli.evaluate(CANCER, inputs, labels)


def test_calibrate_writes_the_commands_policy(cli, tmp_path):
    printed = cli("calibrate", CANCER, PATIENTS, "--refer-rate", 0.4, "-o", "command.toml").stdout
    found = mcdcli.calibrate(CANCER, pd.read_csv(PATIENTS), refer_rate=0.4, output="python.toml")
    assert (tmp_path / "python.toml").read_text() == (tmp_path / "command.toml").read_text()
    assert all(found[part] in " ".join(printed.split()) for part in ("promise", "rule", "evidence"))
    rows = mcdcli.score(CANCER, PATIENTS, "python.toml").to_pandas()
    assert list(rows.refer) == list(rows.least_confidence > found["threshold"]["least_confidence"])
    assert rows.refer.sum() == found["referred"] > 0


def test_inspect_and_report(cli, tmp_path):
    assert mcdcli.inspect(DIGITS, dropout=0.3) == json.loads(
        cli("inspect", DIGITS, "--dropout", 0.3, "--json").stdout
    )
    mcdcli.score(DIGITS, IMAGES, output="r.csv")
    assert "6 referred" in mcdcli.report("r.csv", "r.html", images=IMAGES)[0]
    assert (tmp_path / "r.html").read_text().count("data:image/") >= 6


def test_a_scorer_scales_a_frame_and_refuses_its_raw_array():
    frame, rows = pd.read_csv(PATIENTS), mcdcli.score(CANCER, PATIENTS).to_pydict()
    scaler = pd.read_csv(CANCER.with_name("scaler.csv"), index_col=0)
    raw = frame[scaler.index].to_numpy()
    with warnings.catch_warnings(action="error"):
        scorer = mcdcli.Scorer(CANCER)
        for x in (frame, frame.iloc[:, ::-1], (raw - scaler["mean"].values) / scaler["scale"].values):
            scores = scorer.score(x)
            assert (scores.prediction.tolist(), scores.refer.tolist()) == (rows["prediction"], rows["refer"])
            np.testing.assert_allclose(scorer.sample(x).mean(axis=0)[:, 0], rows["mean"], atol=1e-5)
        assert len(scorer.score(np.zeros((2, 30)))) == 2
    assert set(rows["prediction"]) == {"benign", "malignant"}
    for call in (scorer.score, scorer.sample):
        for x in (raw, raw[:1], {"features": raw}):
            with pytest.raises(mcdcli.UsageError, match=r"raw figures.*score_inputs"):
                call(x)


def test_a_bad_row_of_a_frame_keeps_its_place_among_the_scores():
    frame, scorer = pd.read_csv(PATIENTS), mcdcli.Scorer(CANCER)
    whole = scorer.score(frame)
    frame.iloc[1, 3] = np.nan
    with pytest.warns(mcdcli.McdcliWarning, match="1 item could not be scored"):
        scores = scorer.score(frame)
    assert (len(scores), scores.refer[1], scores.reason[1]) == (20, True, "invalid") and np.isnan(
        scores.mean[1]
    )
    np.testing.assert_allclose(scores.mean[2:], whole.mean[2:], atol=1e-6)
    assert scores.to_arrow().num_rows == 20 and scores.columns == whole.columns
    assert np.isnan(scorer.sample(frame)).all(axis=(0, 2)).tolist() == [at == 1 for at in range(20)]


@pytest.mark.parametrize("scaling", [{}, {"pixels": "signed"}, {"input_mean": 0.13, "input_std": 0.31}])
def test_a_scorer_refuses_levels_that_were_not_scaled(scaling):
    levels = np.asarray(Image.open(IMAGES / "clear_3.png").convert("L"))[None, None]
    scorer = mcdcli.Scorer(DIGITS, **scaling)
    for x in (levels, levels.astype(np.float32) * 0.99, levels // 40):
        with pytest.raises(mcdcli.UsageError, match=r"levels up to.*score_inputs"):
            scorer.score(x)
    with warnings.catch_warnings(action="error"):
        for x in (
            levels / 255,
            (levels / 255 - 0.13) / 0.31,
            np.random.default_rng(0).normal(0, 3, levels.shape),
        ):
            assert len(scorer.score(x)) == 1
        assert len(mcdcli.Scorer(DIGITS, pixels="raw").score(levels)) == 1


def test_scores_as_arrow_have_the_commands_types(command):
    x = np.stack([np.asarray(Image.open(file)) for file in FILES[:10]])[:, None] / 255
    put("bare.toml", "")
    scores = mcdcli.Scorer(DIGITS, config="bare.toml", per_class=True).score(x)
    assert tuple(scores.to_arrow().column_names) == scores.columns
    assert_same(scores.to_arrow(), command(DIGITS, IMAGES, "--per-class").drop_columns("id").slice(0, 10))
    undecided = mcdcli.summarize([[1.0], [2.0]], "regression").to_arrow().to_pylist()[0]
    assert (undecided["mean"], undecided["total"], undecided["refer"]) == (1.5, None, None)


@pytest.mark.parametrize("engine", ["auto", "torch"])
def test_one_scorer_serves_several_threads(engine):
    model, uploads = DIGITS.with_suffix(".pt"), [file.read_bytes() for file in FILES]
    expected = mcdcli.score(model, uploads, engine=engine)
    scorer = mcdcli.Scorer(model, engine=engine)  # the threads also race to prepare it
    spans = [(start, length) for start in range(8) for length in (1, 2, 4)] * 3
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda span: scorer.score_inputs(uploads[span[0] : sum(span)]), spans))
    for span, rows in zip(spans, found, strict=True):
        assert_same(rows, expected.slice(*span), but=["id"])


def test_an_error_in_our_statistics_is_reported_as_ours(cli, monkeypatch):
    def entropy(probabilities, binary, real=figures._entropy):
        if np.isfinite(probabilities).any():
            raise ValueError("a slip")
        return real(probabilities, binary)

    monkeypatch.setattr(figures, "_entropy", entropy)
    result = cli("score", DIGITS, IMAGES)
    assert result.exit_code == 1 and "bug in mcdcli" in result.stderr and "nonfinite" not in result.stdout
    with pytest.raises(ValueError, match="a slip"):
        mcdcli.score(DIGITS, IMAGES)


GLOBAL_STATE = """
import logging, os, sys, warnings
import onnxruntime, pillow_heif, pyarrow, pydicom.examples, scipy.stats, torch, torch.onnx, distributed
from PIL import Image

Image.init()
tuned = []
onnxruntime.set_default_logger_severity = tuned.append
torch.set_num_threads(2)


def state():
    return {
        "pool": pyarrow.default_memory_pool().backend_name,
        "filters": list(warnings.filters),
        "logging": (logging.root.manager.disable, logging.getLogger("pydicom").propagate),
        "pillow": (sorted(Image.OPEN), Image.core.get_blocks_max(), Image.MAX_IMAGE_PIXELS),
        "heif": (pillow_heif.options.THUMBNAILS, pillow_heif.options.DECODE_THREADS),
        "torch": (torch.get_num_threads(), torch.backends.cudnn.allow_tf32, torch.is_grad_enabled()),
        "ort": list(tuned),
        "environment": dict(os.environ),
    }


pillow_heif.from_pillow(Image.effect_noise((64, 64), 60).convert("RGB")).save("a.heic")
pydicom.examples.ct.save_as("a.dcm")
before = state()
import mcdcli

for model, engine in zip(sys.argv[1:], ("auto", "torch")):
    rows = mcdcli.score(model, ["a.heic", "a.dcm"], engine=engine, threads=1, output="r.csv")
    assert rows["mean"].null_count == 0
changed = [name for name, value in state().items() if value != before[name]]
assert not changed, changed
"""


def test_the_api_changes_no_global_state():
    done = subprocess.run(
        [sys.executable, "-c", GLOBAL_STATE, DIGITS, DIGITS.with_suffix(".pt")],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
