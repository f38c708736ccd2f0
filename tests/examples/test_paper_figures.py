import numpy as np
import pytest
from PIL import Image
from scipy.special import softmax


def test_co2_doubt_grows_with_relu_and_not_with_tanh(run_example, example, tmp_path, monkeypatch):
    monkeypatch.setattr(example("co2"), "WIDTH", 32)
    (tmp_path / "co2").mkdir()
    readings = [f"{year}0701,{315 + (year - 1958) * 1.2}" for year in range(1958, 2002)]
    (tmp_path / "co2" / "co2.csv").write_text("\n".join(["date,co2", "19580101,", *readings]))
    found = run_example("co2", "--data", tmp_path, "--steps", 400, "--json")
    relu, tanh = found["ReLU, T = 1,000"], found["TanH, T = 1,000"]
    assert relu["rmse_seen"] < 2
    assert relu["std_at_end"] > 3 * relu["std_seen"]
    assert relu["std_at_end"] > 2 * tanh["std_at_end"]
    assert Image.open(tmp_path / "work" / "co2.png").width > 500


def test_a_turned_one_is_doubted(run_example, example, small_mnist, tmp_path, monkeypatch):
    program, drawn = example("rotated_digit"), []
    draw = program.draw
    monkeypatch.setattr(program, "draw", lambda *arrays: drawn.extend(arrays) or draw(*arrays))
    found = run_example("rotated_digit", "--data", small_mnist, "--steps", 60, "--json")
    assert found["prediction"][0] == "1"
    assert found["std"][6] > 2 * found["std"][0]
    _, logits, probabilities = drawn
    np.testing.assert_allclose(softmax(logits, axis=-1), probabilities, atol=1e-5)  # the same passes
    assert Image.open(tmp_path / "work" / "rotated_digit.png").width > 500


def test_thompson_compares_every_agent(run_example, tmp_path):
    found = run_example("thompson", "--seeds", 2, "--updates", 3, "--json")
    assert list(found) == ["Thompson", "greedy", "ε = 0.05", "ε = 0.2"]
    for each in found.values():
        assert each["over_thompson"][0] == pytest.approx(each["regret"][0] - found["Thompson"]["regret"][0])
    assert Image.open(tmp_path / "work" / "thompson.png").width > 500


def test_thompson_learns(example, tmp_path):
    regret = example("thompson").play("Thompson", 0, 8, tmp_path / "model.onnx")
    assert regret.min() >= 0
    assert regret[-80:].mean() < regret[:40].mean() / 2  # the first 40 rounds try the arms in turn
