"""Files that are no usable model, and the cache."""

import hashlib
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

import mcdcli
from mcdcli.models import cache
from mcdcli.models.files import model_hash
from tests.models import graphs


class Tripwire:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return (open, (str(self.path), "w"))


@pytest.mark.parametrize("save", [torch.save, lambda thing, path: path.write_bytes(pickle.dumps(thing))])
def test_pickles_are_never_loaded(save, tmp_path, cli):
    save({"weight": Tripwire(tmp_path / "loaded")}, tmp_path / "model.pt")
    result = cli("inspect", tmp_path / "model.pt")
    assert result.exit_code == 1
    assert "state_dict" in result.stderr and "torch.export.save(" in result.stderr
    assert not (tmp_path / "loaded").exists()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"),
        (b"id,age\n1,2\n", "not an ONNX, TorchScript or .pt2 model"),
        (b"\x89HDF\r\n\x1a\n", "Keras"),
        (b'\x10\0\0\0\0\0\0\0{"weight":{}}   ', "safetensors"),
    ],
)
def test_other_files_get_their_own_remedy(content, words, tmp_path, cli):
    (tmp_path / "model.onnx").write_bytes(content)
    result = cli("inspect", tmp_path / "model.onnx")
    assert (result.exit_code, result.stdout) == (1, "")
    assert words in result.stderr


@pytest.mark.parametrize("name", ["digits.onnx", "digits.pt"])
@pytest.mark.parametrize("share", [0.001, 0.5, 0.9999])
def test_truncated_files(name, share, samples, tmp_path):
    data = (samples / "digits" / name).read_bytes()
    (tmp_path / name).write_bytes(data[: int(len(data) * share)])
    with pytest.raises(mcdcli.McdcliError, match="truncated"):
        mcdcli.Scorer(tmp_path / name)


def test_the_hash_is_the_files_sha256(samples):
    path = samples / "digits" / "digits.onnx"
    assert model_hash(path) == hashlib.sha256(path.read_bytes()).hexdigest()


def test_a_cached_torch_model_needs_neither_torch_nor_onnx(samples):
    path = samples / "digits" / "digits.pt"
    wanted = mcdcli.Scorer(path, device="cpu").score(np.ones((1, 1, 28, 28))).std[0]
    program = (
        "import sys, mcdcli\n"
        "assert not {'torch', 'onnxruntime', 'numpy'} & set(sys.modules)\n"
        f"print(mcdcli.Scorer({str(path)!r}, device='cpu').score([[[[1] * 28] * 28]]).std[0])\n"
        "assert not {'torch', 'onnx'} & set(sys.modules)"
    )
    assert float(subprocess.check_output([sys.executable, "-c", program])) == pytest.approx(wanted)


@pytest.mark.parametrize("harm", ["flipped", "cut", "not a folder"])
def test_a_damaged_or_unwritable_cache_changes_nothing(harm, tmp_path, monkeypatch):
    folder = tmp_path / "cache"
    monkeypatch.setenv("MCDCLI_CACHE_DIR", str(folder))
    path = graphs.write(tmp_path)
    if harm == "not a folder":
        folder.touch()
    else:
        mcdcli.Scorer(path, task="multiclass").sample(graphs.X)
        assert len(list(folder.iterdir())) == 2
        for entry in folder.iterdir():
            data = entry.read_bytes()
            entry.write_bytes(
                data[:-30] if harm == "cut" else data.replace(graphs.W1.tobytes(), bytes(graphs.W1.nbytes))
            )
    np.testing.assert_allclose(
        mcdcli.Scorer(path, task="multiclass").sample(graphs.X), graphs.softmax(graphs.expected()), atol=1e-5
    )


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such modes")
def test_cached_weights_are_for_their_owner_alone(tmp_path, monkeypatch):
    folder = tmp_path / "cache"
    monkeypatch.setenv("MCDCLI_CACHE_DIR", str(folder))
    mcdcli.Scorer(graphs.write(tmp_path), task="multiclass").sample(graphs.X)
    assert folder.stat().st_mode & 0o777 == 0o700
    assert {entry.stat().st_mode & 0o777 for entry in folder.iterdir()} == {0o600}


def test_the_cache_keeps_to_its_budget(tmp_path, monkeypatch):
    monkeypatch.setenv("MCDCLI_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "BUDGET_BYTES", 3000)
    (tmp_path / "notes.txt").write_bytes(bytes(5000))
    for key in "abcde":
        cache.store(key, {}, {"part": bytes(1000)})
    assert len(list(tmp_path.glob("*.mcdcache"))) == 2
    assert (tmp_path / "notes.txt").exists()
