"""Settings from flags, TOML and the environment."""

from pathlib import Path

import numpy as np
import pytest

from mcdcli.errors import UsageError
from mcdcli.settings import Settings, load_settings, plain_values

pytestmark = pytest.mark.usefixtures("any_device")


def from_file(folder, text, **flags):
    (folder / "model.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_settings(folder / "model.onnx", None, flags)


def test_a_flag_wins_and_a_list_is_replaced_whole(tmp_path):
    text = 'passes = 50\nseed = 3\nthreshold = ["std=0.2", "entropy=1"]\ntau = 2'
    settings = from_file(tmp_path, text, passes="9", threshold=["total=0.1"], noise_std="3")
    assert settings == Settings(passes=9, seed=3, threshold=(("total", 0.1),), noise_std=(3.0,))


def test_a_shape_may_hold_numpys_integers(tmp_path):
    for given, sizes in ((np.int64(24), (24,)), (tuple(np.array([24, 3])), (24, 3))):
        assert from_file(tmp_path, "", shape=given).shape == (("", sizes),)


def test_config_lies_over_the_file_beside_the_model(tmp_path):
    (tmp_path / "model.toml").write_text("seed = 3\npasses = 9")
    (tmp_path / "other.toml").write_text("passes = 5")
    assert load_settings(tmp_path / "model.onnx", tmp_path / "other.toml", {}) == Settings(passes=5, seed=3)


@pytest.mark.parametrize("spelling", ["0.2", '"0.2"', '["std=0.2"]', "[0.2]", "{std = 0.2}"])
def test_ways_to_write_a_threshold(spelling, tmp_path):
    assert from_file(tmp_path, f"threshold = {spelling}").threshold == (("std", 0.2),)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_as_editors_save_them(encoding, tmp_path):
    (tmp_path / "names.txt").write_bytes("bénin\r\n malin \r\n\r\n".encode(encoding))
    text = '# é\r\nclasses = "names.txt"\r\ninput_mean = [0.5, 1]'
    settings = from_file(tmp_path, text.encode(encoding))
    assert (settings.classes, settings.input_mean) == (("bénin", "malin"), (0.5, 1.0))


def test_paths_in_a_file_are_relative_to_it(tmp_path):
    settings = from_file(tmp_path, 'scaler = "s.csv"\nensemble = ["b.onnx"]', id_root="photos")
    assert (settings.scaler, settings.ensemble, settings.id_root) == (
        tmp_path / "s.csv",
        (tmp_path / "b.onnx",),
        Path("photos"),
    )


def test_the_environment_ranks_between_flags_and_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("MCDCLI_THREADS", "3")
    monkeypatch.setenv("MCDCLI_BATCH_SIZE", "4")
    settings = from_file(tmp_path, "threads = 1", batch_size="5")
    assert (settings.threads, settings.batch_size) == (3, 5)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("treshold = 0.1", "nearest is threshold"),
        ("passes = 1", "from 2 to 100,000"),
        ("passes = 2.5", "whole number"),
        ("seed = true", "whole number"),
        ('threshold = "entropie=1"', "nearest is entropy"),
        ('threshold = "0,1"', "decimal point"),
        ("threshold = nan", "finite"),
        ('bgr = "no"', "true or false"),
        ('size = "224x"', "N or HxW"),
        ("input-std = 0", "above 0"),
        ("tau = 1\nnoise-std = 1", "give one"),
        ('dropout-at = "all"', "--dropout 0.2"),
        ('classes = "a,a"', "twice"),
        ("pixels = unit", "not valid TOML"),
    ],
)
def test_a_wrong_setting_names_its_cause(text, words, tmp_path):
    with pytest.raises(UsageError, match=words):
        from_file(tmp_path, text)


def test_plain_values_load_again():
    flags = {
        "size": "48x192",
        "threshold": ["0.1", "entropy=0.5"],
        "classes": ["a,b", "c"],
        "ensemble": ["m.onnx"],
        "bgr": True,
    }
    settings = load_settings(None, None, flags)
    assert load_settings(None, None, plain_values(settings)) == settings


def test_each_value_knows_its_layer(tmp_path, monkeypatch):
    (tmp_path / "s.toml").write_text("seed = 3\nthreads = 3\npasses = 30")
    monkeypatch.setenv("MCDCLI_THREADS", "5")
    settings = load_settings(None, tmp_path / "s.toml", {"passes": 20})
    settings = settings.with_layer("model", {"seed": 9, "classes": ("a", "b")})
    found = [
        (getattr(settings, n), settings.origin(n)) for n in ("passes", "threads", "seed", "classes", "cutoff")
    ]
    assert found == [(20, "flag"), (5, "variable"), (3, "file"), (("a", "b"), "model"), (0.5, "default")]
    assert settings.with_layer("flag", {}).passes == 30
