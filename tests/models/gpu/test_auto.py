"""--device auto starts a GPU only for work that repays it; and the flags for a GPU are suggested where they pay."""

import io
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import mcdcli
from mcdcli.models.description import Plan
from mcdcli.sampling import gpu_advice, loaded_model
from mcdcli.scoring.shards import shard_size
from mcdcli.settings import Settings
from mcdcli.types import ANY_LENGTH
from tests.models import networks
from tests.scenes import DIGITS, IMAGES, assert_same_rows, rows_of

ON_GPU = "ran on torch (cpu:0)"


def start_costs(monkeypatch, model, shape, items):
    """Make the start of a GPU cost what so many items do, on one thread."""
    work = loaded_model.LoadedModel(model, Settings(device="cpu", task="multiclass")).bind((shape,)).item_work
    monkeypatch.setattr(loaded_model, "GPU_START_WORK", items * work)
    monkeypatch.setattr(loaded_model, "GPU_CALL_WORK", 2 * work)
    monkeypatch.setenv("MCDCLI_THREADS", "1")


@pytest.fixture(scope="module")
def mlp(tmp_path_factory):
    return networks.export(
        *networks.prepared(networks.mlp, (6,)), tmp_path_factory.mktemp("mlp"), "onnx-legacy"
    )


def table(rows):
    return pd.DataFrame(np.random.default_rng(0).normal(size=(rows, 6)).round(3), columns=list("abcdef"))


def test_a_little_work_does_not_even_import_torch(any_device):
    code = (
        "import sys, mcdcli, mcdcli.models.gpu.choosing as choosing; choosing.may_have_nvidia_gpu = lambda: True; "
        "mcdcli.score(*sys.argv[1:]); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, DIGITS, IMAGES], text=True) == "False\n"


@pytest.mark.parametrize(("cost", "starts"), [(11, True), (13, False)])
def test_a_folder_is_counted_ahead(cost, starts, stand_in, monkeypatch, cli):
    start_costs(monkeypatch, DIGITS, (1, 28, 28), cost)
    monkeypatch.setattr(loaded_model, "GPU_CALL_WORK", np.inf)
    auto, plain = cli("score", DIGITS, IMAGES), cli("score", DIGITS, IMAGES, "--device", "cpu")
    assert (ON_GPU in auto.stderr) == starts
    assert_same_rows(rows_of(auto.stdout), rows_of(plain.stdout))


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
@pytest.mark.parametrize(("rows", "starts"), [(150, False), (250, True)])
def test_a_tables_rows_are_estimated(suffix, rows, starts, mlp, stand_in, monkeypatch, tmp_path, cli):
    start_costs(monkeypatch, mlp, (6,), 200)
    monkeypatch.setattr(loaded_model, "GPU_CALL_WORK", np.inf)
    path, frame = tmp_path / f"t.{suffix}", table(rows)
    if suffix == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, f"to_{suffix}")(path, index=False)
    assert (ON_GPU in cli("score", mlp, path, "--task", "multiclass").stderr) == starts


def test_a_stream_moves_over_once_its_work_adds_up(mlp, stand_in, monkeypatch, cli):
    start_costs(monkeypatch, mlp, (6,), 500)
    monkeypatch.setattr("mcdcli.inputs.tables.formats.text_stream._HEAD_BYTES", 4096)
    monkeypatch.setattr("mcdcli.inputs.tables.kind._ROWS", 100)
    flags, text = (
        ("score", mlp, "-", "--task", "multiclass", "--batch-size", "16"),
        table(3000).to_csv(index=False),
    )
    auto, plain = (cli(*flags, "--device", each, input=text) for each in ("auto", "cpu"))
    assert ON_GPU in auto.stderr and auto.stdout[:2000] == plain.stdout[:2000]
    means = [pd.read_csv(io.StringIO(each.stdout))["mean"] for each in (auto, plain)]
    np.testing.assert_allclose(*means, atol=1e-5)


@pytest.mark.parametrize(
    ("items", "calls", "starts"), [(1, 30, False), (5, 3, False), (5, 5, True), (21, 1, True)]
)
def test_a_scorer_counts_only_the_calls_that_a_gpu_would_speed_up(
    items, calls, starts, mlp, stand_in, monkeypatch
):
    start_costs(monkeypatch, mlp, (6,), 20)
    scorer = mcdcli.Scorer(mlp, task="multiclass")
    for _ in range(calls):
        scorer.score(table(items).to_numpy())
    assert scorer._pipeline.model.bind(((6,),)).on_gpu == starts


def test_a_driver_without_a_usable_gpu_changes_nothing(seeming_gpu, any_work, monkeypatch, cli):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert cli("score", DIGITS, IMAGES).stdout == cli("score", DIGITS, IMAGES, "--device", "cpu").stdout


def test_a_shard_of_pictures_fills_a_call(stand_in):
    pipeline = mcdcli.Scorer(DIGITS, device="cuda", batch_size=256)._pipeline
    source = pipeline.open([str(IMAGES)])
    assert shard_size(source, pipeline.model.bind(source.shapes), 2, False) == 256


RESNET = Plan((), (), (5,), 1, None, 1, 1, 1.0, work_once=4 * 10**9, shapes=((3, 224, 224),))
ALL = ["--precision float16", "--compile", "--fast-decode"]


@pytest.mark.parametrize(
    ("plan", "items", "given", "suggested"),
    [
        (RESNET, None, {}, ALL),
        (RESNET, 200_000, {}, ALL),
        (RESNET, 20_000, {}, ALL[::2]),
        (RESNET, 100, {}, []),
        (RESNET, 10**6, {"precision": "float16", "compile": True, "fast_decode": True, "device": "cuda"}, []),
        (replace(RESNET, work_once=10**5), None, {}, ALL[2:]),
        (replace(RESNET, work_once=10**11), None, {}, ALL[:2]),
        (replace(RESNET, shapes=(ANY_LENGTH,)), None, {}, ALL[:1]),
    ],
)
def test_flags_are_suggested_where_they_would_pay(plan, items, given, suggested):
    words = " ".join(gpu_advice.gpu_advice([plan], Settings(**given), 20, items, True))
    assert [flag for flag in ALL if flag in words] == suggested


def test_inspect_and_the_summary_suggest_them_only_with_a_gpu(stand_in, monkeypatch, cli):
    monkeypatch.setattr(gpu_advice, "_LEAST_WORK", 0)
    monkeypatch.setattr(gpu_advice, "_GPU_RATE", 1)
    assert "--precision float16" in cli("inspect", DIGITS).stdout
    assert "--precision float16" in cli("score", DIGITS, IMAGES, "--device", "cuda").stderr
    assert "--precision" not in cli("score", DIGITS, IMAGES).stderr
    assert "--precision" not in cli("inspect", DIGITS, "--device", "cpu").stdout
