"""Results say what made them, and why a row was referred follows from that and its figures."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mcdcli.results.origin import open_results
from mcdcli.review.referral_explanations import threshold_causes
from mcdcli.settings import Settings
from tests.clinic import NOT_FEATURES
from tests.labelled_study import said
from tests.scenes import DIGITS, DOUBTFUL, SURE, policy_for, put

PROMISE = "With 95% confidence, at most 5% of the items that are not referred get a wrong answer."


@pytest.fixture(params=[(), ("--incremental", "--settle", 0)], ids=["plain", "incremental"])
def moved(request, cli, tmp_path):
    """A Parquet file that was scored under a policy, and then moved alone."""
    put(tmp_path / "in/a.png", SURE), put(tmp_path / "in/b.png", DOUBTFUL)
    policy = policy_for(DIGITS, tmp_path / "policy.toml", promise=PROMISE, threshold=["std=0.123"])
    flags = "--config", policy, "--id-root", tmp_path, "-o", tmp_path / "r.parquet", *request.param
    done = cli("score", DIGITS, tmp_path / "in", *flags)
    assert done.exit_code == 0, said(done)
    return shutil.move(tmp_path / "r.parquet", tmp_path / "moved.parquet")


def test_a_parquet_file_that_is_moved_alone_keeps_its_record(cli, tmp_path, moved):
    record = open_results(moved, Settings()).record
    assert not record.inferred and record.promise == PROMISE and record.task.name == "multiclass"
    assert record.columns == pq.read_schema(moved).names and record.rule["threshold"] == [["std", 0.123]]
    assert "std" in record.figures and "prediction" not in record.figures
    assert str(tmp_path) not in json.dumps(json.loads(pq.read_metadata(moved).metadata[b"mcdcli"]))
    cli("report", moved, "--config", tmp_path / "policy.toml", "-o", tmp_path / "page.html")
    assert "With 95% confidence" in (tmp_path / "page.html").read_text()


def test_a_parquet_record_says_nothing_of_other_rows(moved):
    table = pq.ParquetFile(moved).read()
    edited = table.set_column(table.column_names.index("refer"), "refer", pa.array([False, False]))
    for other in (table[:1], edited):
        pq.write_table(other, moved)
        assert b"mcdcli" in pq.read_metadata(moved).metadata
        assert open_results(moved, Settings()).record.inferred


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--cutoff 0.3",
        "--threshold entropy=0.6 --threshold std=0.05",
        "--task multilabel",
        "--task multilabel --cutoff 0.3 --threshold least_confidence=0.45",
        "--task regression --noise-std 0.1 --threshold total=0.3",
    ],
)
def test_the_cause_is_the_measure_that_detail_names(cli, clinic, tmp_path, flags):
    model = shutil.copy(clinic.model, tmp_path / "bare.onnx") if "--task" in flags else clinic.model
    done = cli("score", model, clinic.table, *NOT_FEATURES, *flags.split(), "-o", tmp_path / "r.csv")
    assert done.exit_code == 0, said(done)
    results = open_results(tmp_path / "r.csv", Settings())
    measures, _ = threshold_causes(results, np.arange(len(results)))
    named = [detail and detail.split()[-4] for detail in results.texts("detail")]
    assert any(named) and measures.tolist() == named
