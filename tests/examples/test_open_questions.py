import json

import pytest
from PIL import Image


@pytest.fixture
def ask(run_example, example, monkeypatch):
    """Run one study at a tiny size."""
    program = example("open_questions")
    for name, value in {
        "RATES": (0.2,),
        "PASSES": (2, 20),
        "REFERENCE_PASSES": 200,
    }.items():
        monkeypatch.setattr(program, name, value)
    return lambda *arguments: run_example("open_questions", "--seeds", 1, *arguments)


def test_digits(ask, small_mnist, tmp_path):
    found = ask("--data", small_mnist, "--studies", "MNIST", "--size", 0.04, "--json")["MNIST"]
    methods, inputs, passes = found["methods"], found["inputs"], found["passes"]
    assert methods["every layer, 0.2, T = 7"]["cost"][0] == pytest.approx(5, abs=0.1)
    assert methods["head, 0.2"]["cost"][0] == pytest.approx(1 + 19 * 640 / 337_024)
    assert all(row["accuracy"][0] > 0.5 for row in methods.values())
    assert inputs["test"]["accuracy"] == pytest.approx(methods["every layer, 0.2"]["accuracy"])
    assert inputs["darkened to 20%"]["aleatoric"] != inputs["test"]["aleatoric"]
    assert passes["20"]["mean_error"][0] < passes["2"]["mean_error"][0] / 2
    assert Image.open(tmp_path / "work" / "dropout_rates.png").width > 500


def test_retinas(ask, idrid, tmp_path):
    printed = ask("--data", idrid, "--studies", "IDRiD", "--size", 0.1)
    assert "| ensemble of 5 | 5 |" in printed
    found = json.loads((tmp_path / "work" / "open_questions.json").read_text())["IDRiD"]
    assert found["methods"]["every layer, 0.2, T = 5"]["cost"] == [5]
    assert found["inputs"]["test"]["accuracy"] == pytest.approx(
        found["methods"]["every layer, 0.2"]["accuracy"]
    )
