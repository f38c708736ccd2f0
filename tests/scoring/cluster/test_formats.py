"""Each reader's shards travel to a worker."""

import numpy as np
import pandas as pd
import pytest

from tests.scenes import CANCER, PATIENTS, assert_same_rows, rows_of


@pytest.mark.parametrize("name", ["x.npz", "in", "x.jsonl", "x.xlsx", "x.parquet"])
def test_a_cluster_gives_the_rows_of_the_csv(cli, cluster, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    frame = pd.read_csv(PATIENTS)
    x, ids = frame.iloc[:, 1:31].to_numpy(), frame["id"].to_numpy(str)
    np.savez("x.npz", x=x, id=ids)
    (tmp_path / "in").mkdir()
    for at, values in enumerate(x):
        np.save(f"in/{at:03}.npy", values)
    frame.to_json("x.jsonl", orient="records", lines=True)
    frame.to_excel("x.xlsx", index=False)
    frame.assign(unused=list(x)).to_parquet("x.parquet")
    found = cli("score", CANCER, name, "--scheduler", cluster.address)
    assert found.exit_code == 0, found.stderr
    unlike = ("row_digest",) if name in ("x.npz", "in") else ()  # arrays have no names for their columns
    rows = [row | {"id": id} for row, id in zip(rows_of(found.stdout), ids, strict=True)]
    assert_same_rows(rows, rows_of(cli("score", CANCER, PATIENTS).stdout), but=unlike)
