"""The exporter, in this process, which spares importing its libraries for each model."""

import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from safetensors.torch import load_file, save_file

import mcdcli
from mcdcli.models.hub import exporter
from mcdcli.models.hub.contents import contents_of
from mcdcli.models.network import Network
from mcdcli.settings import Settings
from tests.models.hub import tiny


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "model"


def export(folder, size=None):
    """The rates of the export's dropout."""
    found = contents_of(folder)
    exporter.export(
        found.kind, found.config, size, list(map(str, found.weights)), list(map(str, found.tokenizer))
    )
    graph = onnx.load("model.onnx").graph
    stored = {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    stored |= {each.name: each for each in graph.initializer}
    rates = (onnx.numpy_helper.to_array(stored[n.input[1]]) for n in graph.node if n.op_type == "Dropout")
    return sorted(round(float(each), 3) for each in rates)


@pytest.mark.parametrize("family", ["Bert", "Roberta"])
def test_a_text_model_keeps_all_its_dropout(folder, family):
    tiny.bert(folder, f"{family}ForSequenceClassification")
    assert export(folder) == [0.1] * (6 if family == "Bert" else 7) + [0.3] * 2


def test_the_spread_is_that_of_the_librarys_train_mode(folder):
    model = tiny.vit(folder, rate=0.15).train()
    assert export(folder) == [0.15] * 5 + [0.3] * 2
    x = torch.randn(1, 3, 16, 16)
    with torch.no_grad():
        wanted = model(x.expand(30_000, -1, -1, -1)).logits.softmax(1).numpy()
    found = mcdcli.Scorer("model.onnx", passes=30_000).sample(x.numpy())[:, 0]
    np.testing.assert_allclose(found.std(axis=0), wanted.std(axis=0), rtol=0.06)
    np.testing.assert_allclose(found.mean(axis=0), wanted.mean(axis=0), atol=0.01)


def test_timms_rates_come_from_its_arguments(folder):
    tiny.timms(
        folder, "test_vit", img_size=32, depth=2, drop_rate=0.2, attn_drop_rate=0.1, drop_path_rate=0.5
    )
    assert export(folder) == [0.1, 0.1, 0.2, 0.5, 0.5]


def test_weights_in_shards_and_half_precision(folder):
    model = tiny.vit(folder).half()
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="8KB")
    assert len(contents_of(folder).weights) > 1 and export(folder) == []


def test_a_head_that_would_be_random_is_refused(folder):
    tiny.vit(folder)
    tiny.edit(folder / "config.json", id2label={"0": "a", "1": "b"})
    with pytest.raises(exporter.RefusalError, match=r"classifier\.bias and 1 more"):
        export(folder)
    tiny.vit(folder)
    tensors = {name: each.clone() for name, each in load_file(folder / "model.safetensors").items()}
    save_file(
        {name: each for name, each in tensors.items() if name != "classifier.weight"},
        folder / "model.safetensors",
    )
    with pytest.raises(exporter.RefusalError, match=r"classifier\.weight"):
        export(folder)


def test_timm_follows_no_path_and_no_hub(folder, monkeypatch):
    tiny.timms(folder, "test_resnet")
    monkeypatch.setattr(torch, "load", lambda *_, **__: pytest.fail("a pickle was opened"))
    (folder / "other.pth").touch()
    tiny.edit(folder / "config.json", model_args={"checkpoint_path": str(folder / "other.pth")})
    with pytest.raises(TypeError, match="checkpoint_path"):
        export(folder)
    tiny.edit(folder / "config.json", architecture=f"local-dir:{folder}", model_args={})
    with pytest.raises(exporter.RefusalError, match="no architecture"):
        export(folder)


def test_the_exporter_can_open_no_connection(folder):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"""import socket
from mcdcli.models.hub import exporter
exporter.export = lambda: socket.socket().connect({server.getsockname()})
exporter.main()"""
        done = subprocess.run([sys.executable, "-c", code], input=b"{}", capture_output=True)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert done.returncode and "needs the network" in (folder.parent / "fault").read_text()


def assert_spreads_as_in_training(model, x, passes=1000, at_once=True, **settings):
    model.train()
    for module in model.modules():
        module.training &= not isinstance(module, torch.nn.modules.batchnorm._BatchNorm)
    with torch.no_grad():
        runs = [model(x.expand(passes, *x.shape[1:]))] if at_once else [model(x) for _ in range(passes)]
    wanted = torch.cat([getattr(each, "logits", each) for each in runs])[:, None].numpy()
    feed = x.numpy() if x.is_floating_point() else {"input_ids": x.numpy(), "attention_mask": np.ones_like(x)}
    found = mcdcli.Scorer("model.onnx", passes=passes, task="regression", **settings).sample(feed)
    assert wanted.std(axis=0).min() > 1e-3
    np.testing.assert_allclose(found.std(axis=0), wanted.std(axis=0), rtol=0.15)
    assert (np.abs(found.mean(axis=0) - wanted.mean(axis=0)) < 0.2 * wanted.std(axis=0)).all()


def inactive_dropout():
    return Network(Path("model.onnx"), Settings(), threads=1).description.inactive_dropout


def test_timms_stochastic_depth_is_live(folder):
    model = tiny.timms(folder, "test_vit", img_size=32, depth=3, drop_path_rate=0.4)
    assert export(folder) == [0.2, 0.2, 0.4, 0.4] and inactive_dropout() == ()
    assert_spreads_as_in_training(model, torch.randn(1, 3, 32, 32))


def test_the_stochastic_depth_of_transformers_is_live(folder):
    sizes = {"image_size": 16, "embed_dim": 8, "depths": [2], "num_heads": [2], "window_size": 2}
    model = tiny.save(folder, "SwinForImageClassification", **sizes, drop_path_rate=0.3)
    assert set(export(folder)) == {0.3} and inactive_dropout() == ()
    assert_spreads_as_in_training(model, torch.randn(1, 3, 16, 16))


def test_layerdrop_is_live(folder):
    sizes = {
        "hidden_size": 8,
        "ffn_dim": 8,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "vocab_size": 40,
    }
    model = tiny.save(
        folder, "OPTForSequenceClassification", **sizes, init_std=0.4, dropout=0.0, layerdrop=0.3
    )
    assert export(folder) == [0.3, 0.3] and inactive_dropout() == ()
    assert_spreads_as_in_training(model, torch.tensor([[5, 6, 7]]), at_once=False)


class Jitter(torch.nn.Module):
    def forward(self, x):
        return x + torch.rand_like(x) if self.training else x


def export_with(layers, folder, monkeypatch):
    """An architecture of timm's that has these layers."""
    torch.manual_seed(0)
    nn = torch.nn
    model = nn.Sequential(nn.Conv2d(3, 4, 1), *layers, nn.Flatten(), nn.Linear(64, 3))
    model.pretrained_cfg = {"input_size": (3, 4, 4)}
    monkeypatch.setattr(exporter, "from_timm", lambda *_: model)
    exporter.export("timm", {}, None, [], [])
    return model


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.nn.Dropout2d(0.3),
        lambda: tiny.timm.layers.DropPath(0.3, scale_by_keep=False),
        lambda: tiny.timm.models.efficientvit_msra.ResidualDrop(torch.nn.Conv2d(4, 4, 1), 0.3),
    ],
)
def test_other_masks_are_live(make, folder, monkeypatch):
    model = export_with([make()], folder, monkeypatch)
    assert inactive_dropout() == ()
    assert_spreads_as_in_training(model, torch.randn(1, 3, 4, 4))


def test_only_dropout_of_another_kind_is_dormant(folder, monkeypatch):
    export_with([Jitter(), tiny.timm.layers.DropBlock2d(0.2, 3)], folder, monkeypatch)
    assert inactive_dropout() == ("2 (DropBlock2d): mcdcli has no mask of its kind",)


def test_the_exporter_can_load_no_pickle(folder):
    code = """import pathlib, pickle
from mcdcli.models.hub import exporter
class Touches:
    def __reduce__(self):
        return pathlib.Path.touch, (pathlib.Path("marker"),)
data = pickle.dumps(Touches())
exporter.export = lambda: pickle.loads(data)
exporter.main()"""
    subprocess.run([sys.executable, "-c", code], input=b"{}", capture_output=True)
    assert "needs a pickle" in Path("fault").read_text() and not Path("marker").exists()
