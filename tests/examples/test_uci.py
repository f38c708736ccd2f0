import csv

import numpy as np
import pytest
import torch
from scipy.stats import norm


@pytest.fixture
def made_up(tmp_path):
    """y = 100 + 10 a, beside a constant feature and a last column that is not the target."""
    a = np.random.default_rng(0).normal(size=200)
    folder = tmp_path / "uci" / "energy"
    folder.mkdir(parents=True)
    np.savetxt(folder / "data.txt", np.column_stack([a, np.full(200, 0.998), 100 + 10 * a, a[::-1]]))
    indexes = {"features": [0, 1], "target": [2]}
    for split in range(2):
        test = np.arange(200) % 10 == split
        indexes |= {f"train_{split}": np.flatnonzero(~test), f"test_{split}": np.flatnonzero(test)}
    for name, values in indexes.items():
        np.savetxt(folder / f"index_{name}.txt", values)
    return "--data", tmp_path, "--sets", "energy", "--splits", 2, "--passes", 50


def test_a_line_is_learnt_in_its_own_units(run_example, made_up):
    found = run_example("uci", *made_up, "--epoch-share", 0.15, "--json")
    assert list(found) == ["energy"]
    assert found["energy"]["rmse"] < 2
    assert -3 < found["energy"]["log_likelihood"] < -1.34  # the most that this set's τ allows


def test_tables_show_the_paper_and_the_variants(run_example, made_up, tmp_path):
    columns = [f"{m}_{f}{se}" for f in ("rmse", "ll") for m in ("vi", "pbp", "dropout") for se in ("", "_se")]
    (tmp_path / "uci" / "results_paper_table1.csv").write_text(
        f"dataset,{','.join(columns)}\nenergy,3,0.3,2,0.2,1,0.1,-900,1,-800,1,-700,1\n"
    )
    printed = run_example("uci", *made_up, "--epoch-share", 0.001, "--variants")
    rmse, fit = (line for line in printed.splitlines() if line.startswith("| energy |"))
    assert "| 3 ± 0.3 | 2 ± 0.2 | 1 ± 0.1 |" in rmse
    assert "| no |" in rmse  # after one epoch it is near 10
    assert "| yes |" in fit
    assert "| energy, two layers | 0.47 ± 0.01 |" in printed


def test_training_together_equals_training_one_by_one(example):
    uci = example("uci")
    x, y = torch.randn(3, 70, 4), torch.randn(3, 70, 1)
    recipe = {"rate": 0.0, "tau": 0.1, "length_scale": 1.0, "hidden": (6, 5)}
    torch.manual_seed(0)
    together = uci.train_splits(x, y, uci.Recipe(**recipe, epochs=5))
    torch.manual_seed(0)
    initial = uci.train_splits(x, y, uci.Recipe(**recipe, epochs=0))
    batches = [rows for _ in range(5) for rows in torch.randperm(70).split(32)]
    for split in range(3):
        alone = uci.network_of(initial, split, 0.0)
        optimizer = torch.optim.Adam(alone.parameters())
        for rows in batches:
            optimizer.zero_grad()
            penalty = sum((layer.weight**2).sum() for layer in alone[1::3]) / (2 * 70 * 0.1)
            (torch.nn.functional.mse_loss(alone(x[split, rows]), y[split, rows]) + penalty).backward()
            optimizer.step()
        torch.testing.assert_close(uci.network_of(together, split, 0.0)(x[split]), alone(x[split]))


def test_log_likelihood_is_that_of_a_mixture(example):
    passes, truth = np.array([[1.0, 5.0], [2.0, 9.0]]), np.array([1.0, 6.0])
    squared, fit = example("uci").row_scores(passes, truth, tau=0.25)
    assert squared == pytest.approx([0.25, 1.0])
    assert fit == pytest.approx(np.log(norm.pdf(truth, passes, 2).mean(0)))


def test_recipes_are_the_authors(example, shared_data):
    uci = example("uci")
    with (shared_data / "uci" / "hyperparameters.csv").open() as file:
        published = {
            row["dataset"]: uci.Recipe(
                *(float(row[f"table1_{name}"]) for name in ("dropout", "tau", "lengthscale")),
                hidden=(int(row["hidden"]),),
                epochs=int(row["table1_epochs"]),
                splits=int(row["splits"]),
            )
            for row in csv.DictReader(file)
        }
    assert published == uci.RECIPES


def test_yacht_reaches_the_paper(run_example, shared_data):
    found = run_example("uci", "--data", shared_data, "--sets", "yacht", "--json")["yacht"]
    assert found["rmse"] <= 1.11 + 2 * 0.09
    assert found["log_likelihood"] >= -1.55 - 2 * 0.03


def test_missing_data_is_named(run_example, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        run_example("uci", "--data", tmp_path)
    assert f"{tmp_path / 'uci'} is missing" in capsys.readouterr().err
