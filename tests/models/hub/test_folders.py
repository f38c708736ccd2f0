"""A folder as the model, through the public entrances."""

import contextlib
import importlib.util
import json
import shutil
import socket
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import mcdcli
from benchmarks.folders import without_dropout
from mcdcli.errors import McdcliError, NoDropoutError
from mcdcli.models.files import model_hash
from mcdcli.models.hub import export, exporter
from mcdcli.scoring.cluster.model_bundle import ModelBundle
from mcdcli.scoring.pipeline import Pipeline
from mcdcli.settings import load_settings
from tests.models.hub import tiny
from tests.scenes import column, put, rows_of


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("pictures"), np.random.default_rng(0)
    for at in range(24):
        coarse = Image.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8))
        coarse.resize(random.integers(14, 70, 2).tolist()).save(folder / f"{at:02}.png")
    return folder


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    """As a hub's cache holds it: links to files that are named by their hashes."""
    root = tmp_path_factory.mktemp("hub")
    model, snapshot = tiny.vit(root / "blobs"), root / "snapshots" / "v1.0"
    snapshot.mkdir(parents=True)
    for at, file in enumerate(sorted((root / "blobs").iterdir())):
        (snapshot / file.name).symlink_to(f"../../blobs/{file.rename(file.with_name(str(at))).name}")
    return snapshot, model


@pytest.fixture
def copy(vit, tmp_path):
    return shutil.copytree(vit[0], tmp_path / "tuned.v2")


@pytest.fixture(autouse=True)
def in_this_process(request, monkeypatch):
    """An exporter's own process spends many seconds on imports, so only one test starts it."""

    def run(command, input, cwd, **_):
        with contextlib.chdir(cwd):
            exporter.export(**json.loads(input))
        return subprocess.CompletedProcess(command, 0)

    if "nothing_in_the_folder_runs" not in request.node.name:
        monkeypatch.setattr(export, "subprocess", SimpleNamespace(run=run))


def opened(pictures):
    return [Image.open(each) for each in sorted(pictures.iterdir())]


def test_nothing_in_the_folder_runs_and_no_server_is_asked(copy, pictures, tmp_path, monkeypatch):
    trap = f"open({str(tmp_path / 'ran')!r}, 'w')"
    for name in ("transformers.py", "onnx.py", "modeling_vit.py"):
        (copy / name).write_text(trap)
    (copy / "pytorch_model.bin").write_bytes(f"cbuiltins\nexec\n(V{trap}\ntR.".encode())
    tiny.edit(copy / "config.json", _name_or_path="someone/vit", attn_implementation="someone/kernel")
    monkeypatch.chdir(copy)
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.getsockname()[1]}")
        assert len(mcdcli.score(".", pictures, dropout=0.2)) == 24
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert not (tmp_path / "ran").exists()


def test_an_image_classifier_gives_its_librarys_probabilities(vit, pictures):
    folder, model = vit
    with torch.no_grad():
        x = tiny.transformers.AutoImageProcessor.from_pretrained(folder)(
            opened(pictures), return_tensors="pt"
        )
        wanted = model(**x).logits.softmax(1).numpy()
    names, found = without_dropout(folder, pictures)
    np.testing.assert_allclose(found, wanted, atol=1e-4)
    assert names == tuple(tiny.NAMES.values()) and wanted.std(axis=0).max() > 0.05
    with pytest.raises(NoDropoutError):
        mcdcli.score(folder, pictures)


def test_a_timm_checkpoint_gives_its_librarys_probabilities(tmp_path, pictures):
    model = tiny.timms(tmp_path, "test_resnet", drop_rate=0.3)
    transform = tiny.timm.data.create_transform(**tiny.timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        wanted = model(torch.stack(list(map(transform, opened(pictures))))).softmax(1).numpy()
    names, found = without_dropout(tmp_path, pictures)
    np.testing.assert_allclose(found, wanted, atol=1e-6)
    facts = mcdcli.inspect(tmp_path)
    assert names == tuple(tiny.NAMES.values()) and [site["rate"] for site in facts["dropout_sites"]] == [0.3]
    assert facts["command"] == f"mcdcli score {tmp_path} IMAGES" and facts["format"] == "folder"


def test_a_text_classifier_gives_its_librarys_probabilities(tmp_path, cli):
    folder, texts = tmp_path / "bert", ["The film is very good", "bad films", "not good, not bad"]
    model, table = (
        tiny.bert(folder),
        put(tmp_path / "t.csv", "id,text\n" + "".join(f't{at},"{text}"\n' for at, text in enumerate(texts))),
    )
    tokens = tiny.transformers.AutoTokenizer.from_pretrained(folder)(texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        wanted = model(**tokens).logits.softmax(1).numpy()
    np.testing.assert_allclose(without_dropout(folder, table, text_column="text")[1], wanted, atol=1e-4)
    assert [site["kind"] for site in mcdcli.inspect(folder)["dropout_sites"]].count("attention") == 2
    run = ("score", folder, table, "--text-column", "text")
    assert set(column(rows := cli(*run).stdout, "prediction")) <= set(tiny.NAMES.values())
    assert (done := cli(*run, "--incremental", "--settle", 0, "-o", tmp_path / "r.csv")).exit_code == 0, (
        done.stderr
    )
    assert column(tmp_path / "r.csv", "std") == column(rows, "std")


def test_a_scorer_keeps_the_tokenizer_of_the_network_that_it_loaded(tmp_path):
    tiny.bert(folder := tmp_path / "bert")
    table = put(tmp_path / "t.csv", "id,text\na,the film is very good\nb,not bad\n")
    scorer = mcdcli.Scorer(folder, text_column="text")
    before = scorer.score_inputs(table)
    (folder / "vocab.txt").write_text("\n".join(reversed(tiny.WORDS)))
    assert mcdcli.score(folder, table, text_column="text")["mean"] != before["mean"]
    assert scorer.score_inputs(table) == before


def test_attention_with_a_rate_of_0_brings_no_warning(copy):
    tiny.edit(copy / "config.json", hidden_dropout_prob=0.2)
    facts = mcdcli.inspect(copy)
    assert len(facts["dropout_sites"]) == 5 and facts["warnings"] == []


def test_later_runs_import_neither_library(vit, pictures):
    mcdcli.score(vit[0], pictures, dropout=0.2)
    code = f"""import sys, mcdcli
mcdcli.score({str(vit[0])!r}, {str(pictures)!r}, dropout=0.2)
print(sorted({{"torch", "transformers", "timm", "onnx"}} & sys.modules.keys()))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_the_hash_is_of_the_files_that_matter(vit, copy):
    (copy / "notes.txt").write_text("tuned in May")
    tiny.edit(copy / "config.json")  # only its layout
    assert model_hash(copy) == model_hash(vit[0])
    tiny.edit(copy / "config.json", hidden_dropout_prob=0.2)
    hashes = {model_hash(vit[0]), model_hash(copy)}
    with (copy / "model.safetensors").open("r+b") as file:
        file.seek(-2, 2)
        file.write(b"ab")
    assert len(hashes | {model_hash(copy)}) == 3


def test_its_toml_its_policy_and_its_parcel(vit, copy, pictures, cli, tmp_path, monkeypatch):
    put(tmp_path / "tuned.v2.toml", "dropout = 0.2")
    policy = tmp_path / "p.toml"
    assert (
        cli("calibrate", copy, pictures, "--refer-rate", 0.5, "--input-checks", 0, "-o", policy).exit_code
        == 0
    )
    rows = rows_of(cli("score", vit[0], pictures, "--config", policy).stdout)
    assert {row["refer"] for row in rows} == {"true", "false"}
    parcel = ModelBundle.pack(copy, load_settings(copy, policy, {}), ((3, 16, 16),))
    shutil.rmtree(copy)
    monkeypatch.setenv("MCDCLI_CACHE_DIR", str(tmp_path / "worker's cache"))
    worker = Pipeline(*parcel.unpack(tmp_path / "worker"))
    scored = worker.score(next(worker.open([str(pictures)]).shards(24)).load())
    assert scored.verdict.referred.tolist() == [row["refer"] == "true" for row in rows]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"auto_map": {"AutoModelForImageClassification": "own.Net"}}, "code of its own"),
        ({"architectures": ["ViTModel"]}, "ViTModel, which is no image or text classifier"),
        ({"is_encoder_decoder": True}, "encoder-decoder"),
        ({"quantization_config": {"bits": 4}}, "quantised"),
    ],
)
def test_a_configuration_that_is_refused(copy, changes, cause):
    tiny.edit(copy / "config.json", **changes)
    with pytest.raises(McdcliError, match=cause):
        mcdcli.Scorer(copy)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("weights.pth", b"\x80\x02", "has no model.safetensors or pytorch_model.bin"),
        ("pytorch_model.bin", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("model.safetensors", b"\x80\x02}q.", "no safetensors file"),
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("model.safetensors.index.json", b'{"weight_map": {"w": "../w.safetensors"}}', "in its own folder"),
        ("model.safetensors.index.json", b'{"weight_map": {"w": "w.bin"}}', "must list safetensors"),
        ("model.onnx", b"", "name the model file"),
    ],
)
def test_weights_that_cannot_be_taken(copy, name, content, cause):
    (copy / "model.safetensors").unlink()
    (copy / name).write_bytes(content)
    with pytest.raises(McdcliError, match=cause):
        mcdcli.Scorer(copy)


def test_a_path_that_is_nearly_right(vit):
    with pytest.raises(McdcliError, match=r"snapshots, such as .*v1\.0"):
        mcdcli.Scorer(vit[0].parent.parent)
    with pytest.raises(McdcliError, match="name its folder"):
        mcdcli.Scorer(vit[0] / "model.safetensors")


def test_without_the_extra(copy, monkeypatch):
    tiny.edit(copy / "config.json", unseen=True)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(McdcliError, match=r"pip install 'mcdcli\[transformers\]'"):
        mcdcli.Scorer(copy)


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("test_vit", {"img_size": 32, "depth": 1, "patch_drop_rate": 0.3}, ["patch_drop (PatchDropout)"]),
        ("test_vit", {"img_size": 32, "depth": 1, "attn_drop_rate": 0.3}, []),
    ],
)
def test_dropout_that_the_export_leaves_off_is_named(tmp_path, name, arguments, words):
    tiny.timms(tmp_path, name, drop_rate=0.2, **arguments)
    assert [each.partition(":")[0] for each in mcdcli.inspect(tmp_path)["inactive_dropout"]] == words


def test_a_decoder_gives_its_librarys_probabilities(tmp_path):
    """It reads a text's last token, so padding or a traced length would show."""
    folder, texts = tmp_path / "qwen", ["The film is very good", "bad", "not good not bad films", "good"]
    model = tiny.qwen(folder)
    table = put(tmp_path / "t.csv", "text\n" + "\n".join(texts))
    tokenizer = tiny.transformers.AutoTokenizer.from_pretrained(folder)
    with torch.no_grad():
        logits = [model(tokenizer(text, return_tensors="pt").input_ids).logits for text in texts]
    wanted = torch.cat(logits).softmax(1).numpy()
    np.testing.assert_allclose(without_dropout(folder, table, text_column="text")[1], wanted, atol=1e-4)
    facts = mcdcli.inspect(folder)
    assert [site["kind"] for site in facts["dropout_sites"]] == ["attention"] * 2
    assert wanted.std(axis=0).max() > 0.05 and not facts["inactive_dropout"]
