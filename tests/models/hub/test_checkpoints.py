"""Weights with --arch, and live modules, against their own library."""

import argparse
import collections
import json
import os
import pickle
import subprocess
import types
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image
from safetensors.torch import save_file
from torch import nn

import mcdcli
from mcdcli.models.hub import checkpoints, export, exporter
from mcdcli.models.hub.refusals import RefusalError

pytestmark = pytest.mark.filterwarnings("ignore")
SMALL = "torchvision:shufflenet_v2_x0_5"


@pytest.fixture(autouse=True)
def exports(monkeypatch):
    """Run the exporter in this process, which spares importing its libraries, and count its runs."""
    runs = []

    def run(_, input, cwd, **__):
        runs.append(json.loads(input))
        with monkeypatch.context() as patch:
            patch.chdir(cwd)
            exporter.export(**runs[-1])
        return subprocess.CompletedProcess([], 0)

    monkeypatch.setattr(export, "subprocess", types.SimpleNamespace(run=run))
    return runs


@pytest.fixture(scope="module")
def photos():
    rng = np.random.default_rng(0)
    coarse = (rng.integers(0, 256, (6, 9, 3), dtype=np.uint8) for _ in range(4))
    return [Image.fromarray(each).resize((390, 260), Image.Resampling.BICUBIC) for each in coarse]


def trained(model, x):
    """Give a new network statistics and a head under which pictures score differently."""
    for each in model.modules():
        if isinstance(each, nn.BatchNorm2d):
            each.reset_running_stats()
            each.momentum = None
    with torch.no_grad():
        model.train()(x)
        head = [each for each in model.modules() if isinstance(each, nn.Linear | nn.Conv2d)][-1]
        head.weight.normal_()
        head.weight /= model.eval()(x).std(dim=0).mean()
        head.bias -= model(x).mean(dim=0)
    return model


@pytest.mark.parametrize("arch", ["torchvision:mobilenet_v3_small", "timm:test_resnet"])
def test_a_module_its_checkpoint_and_its_export_give_the_librarys_rows(arch, photos, tmp_path, exports):
    torch.manual_seed(0)
    library, name = arch.split(":")
    if library == "timm":
        model = timm.create_model(name, num_classes=3)
        config = timm.data.resolve_model_data_config(model)
        transform, side = timm.data.create_transform(**config), config["input_size"][1]
        flags = {
            "input_mean": config["mean"],
            "input_std": config["std"],
            "interpolation": config["interpolation"],
        }
        flags["resize_to"] = int(side / config["crop_pct"])
    else:
        model, side = torchvision.models.get_model(name, num_classes=3), 224
        transform = torchvision.models.get_model_weights(name).DEFAULT.transforms()
        flags = {"pixels": "imagenet", "resize_to": 256}
    flags |= {"size": side, "resize": "crop"}
    x = torch.stack([transform(each) for each in photos])
    model = trained(model, x)
    torch.save(
        {"epoch": 3, "state_dict": {f"model.{k}": v for k, v in model.state_dict().items()}},
        tmp_path / "m.ckpt",
    )
    torch.onnx.export(
        model, (x,), tmp_path / "m.onnx", input_names=["x"], dynamic_axes={"x": [0]}, dynamo=False
    )

    shared = {"dropout": 0.2, "per_class": True}
    tables = [
        mcdcli.score(tmp_path / "m.ckpt", photos, arch=arch, **shared),
        mcdcli.score(model, photos, **shared, **({} if library == "timm" else flags)),
        mcdcli.score(tmp_path / "m.onnx", photos, **shared, **flags),
    ]
    assert not mcdcli.inspect(tmp_path / "m.ckpt", arch=arch, dropout=0.2)["task_assumed"]
    assert len(exports) == 1
    for table in tables[1:]:
        assert table["prediction"] == tables[0]["prediction"]
        for column in ("mean_0", "mean_1", "std_2", "entropy"):
            np.testing.assert_allclose(table[column], tables[0][column], atol=2e-4)
    almost_none = mcdcli.score(
        tmp_path / "m.ckpt", photos, arch=arch, dropout=1e-4, passes=2000, per_class=True
    )
    wanted = model(x).softmax(1).detach().numpy()
    assert np.ptp(wanted[:, 0]) > 0.02
    np.testing.assert_allclose(almost_none["mean_0"], wanted[:, 0], atol=2e-3)
    assert len(exports) == 1


@pytest.fixture(scope="module")
def weights():
    return torchvision.models.shufflenet_v2_x0_5(num_classes=4).state_dict()


def prefixed(prefix, weights):
    return {prefix + key: each for key, each in weights.items()}


FORMS = {
    "plain": lambda w: w,
    "parallel": lambda w: prefixed("module.", w),
    "compiled": lambda w: prefixed("net._orig_mod.", w),
    "averaged": lambda w: prefixed("module.", w) | {"n_averaged": torch.tensor(5)},
    "no counters": lambda w: {key: each for key, each in w.items() if "num_batches" not in key},
    "dropout in the head": lambda w: {key.replace("fc.", "fc.1."): each for key, each in w.items()},
    "script": lambda w: {
        "model_state_dict": w,
        "optimizer": {"state": {0: {"exp_avg": torch.zeros(3)}}},
        "loss": torch.tensor(0.3),
        "args": argparse.Namespace(data=Path("data")),
        "best": np.float64(0.9),
    },
    "lightning": lambda w: {
        "state_dict": collections.OrderedDict(prefixed("model.", w) | {"criterion.weight": torch.ones(4)}),
        "hyper_parameters": {"lr": 0.1, "loss": nn.CrossEntropyLoss()},
    },
}


@pytest.mark.parametrize("form", [*FORMS, "safetensors", "before torch 1.6"])
def test_weights_as_people_save_them(form, weights, tmp_path):
    file = tmp_path / "weights"
    if form == "safetensors":
        save_file(dict(weights), file)
    else:
        torch.save(FORMS.get(form, dict)(weights), file, _use_new_zipfile_serialization=form in FORMS)
    with pytest.raises(mcdcli.McdcliError, match="--arch torchvision:"):
        mcdcli.inspect(file)
    found = checkpoints.from_checkpoint(SMALL, str(file), None)[0].state_dict()
    assert all(torch.equal(found[key], each) for key, each in weights.items())


@pytest.mark.parametrize(
    ("arch", "change", "words"),
    [
        (SMALL, lambda w: {"model": w, "model_ema": w}, "several sets of weights, under model and model_ema"),
        (
            SMALL,
            lambda w: prefixed("body.", w) | {"head.weight": torch.ones(2, 4)},
            "no place for its weights head",
        ),
        (SMALL, lambda w: w | {"temperature": torch.ones(1)}, "no place for its weights temperature"),
        (SMALL, lambda w: {"best_loss": w | {"temperature": torch.ones(1)}}, "best_loss.temperature"),
        (SMALL, lambda w: {"encoder": w, "head": nn.Linear(4, 2).state_dict()}, "its weights head.weight"),
        (SMALL, lambda w: w | {"metric_fc.weight": torch.ones(2, 4)}, "its weights metric_fc.weight"),
        (SMALL, lambda w: {"folds": [w, w]}, "several sets of weights, under folds.0 and folds.1"),
        (SMALL, lambda w: {k: v for k, v in w.items() if "fc." not in k}, "hold no fc.weight"),
        (SMALL, lambda w: nn.Linear(2, 2), "no weights with the names"),
        ("torchvision:shufflenet_v2_x1_0", dict, "of the size that torchvision:shufflenet_v2_x1_0 has"),
        ("torchvision:squeezenet1_1", dict, "no weights with the names"),
        ("torchvision:resnet_18", dict, "the nearest is --arch torchvision:resnet18"),
        ("timm:resnet18.nothing", dict, "timm has no classifier"),
        ("torchvision:inception_v3", dict, "transform_input"),
    ],
)
def test_weights_that_would_give_another_network_are_refused(arch, change, words, weights, tmp_path):
    torch.save(change(weights), tmp_path / "m.pth")
    with pytest.raises(RefusalError, match=words):
        checkpoints.from_checkpoint(arch, str(tmp_path / "m.pth"), None)


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("function", [os.mkdir, Path.touch, eval])
def test_a_checkpoint_runs_no_code(function, zipped, weights, tmp_path):
    trace = tmp_path / "trace"

    class Calls:
        def __reduce__(self):
            given = {os.mkdir: str(trace), Path.touch: trace, eval: f"open({str(trace)!r}, 'w')"}
            return function, (given[function],)

    torch.save({"model": weights, "more": Calls()}, tmp_path / "m.pth", _use_new_zipfile_serialization=zipped)
    with pytest.raises(RefusalError, match="could run code"):
        checkpoints.from_checkpoint(SMALL, str(tmp_path / "m.pth"), None)
    assert not trace.exists()


def test_a_policy_holds_the_architecture_and_what_it_declares(weights, photos, tmp_path):
    torch.save(weights, file := tmp_path / "m.pth")
    flags = {"arch": SMALL, "dropout": 0.2, "size": 32, "resize": "stretch"}
    noise = np.random.default_rng(0).integers(0, 256, (40, 32, 32, 3), dtype=np.uint8)
    mcdcli.calibrate(
        file, list(map(Image.fromarray, noise)), refer_rate=0.5, output=tmp_path / "policy.toml", **flags
    )
    by_policy = mcdcli.score(file, photos, config=tmp_path / "policy.toml")
    assert (
        by_policy["mean"] == mcdcli.score(file, photos, pixels="imagenet", declared="ignore", **flags)["mean"]
    )
    assert f"--arch {SMALL}" in mcdcli.inspect(file, **flags)["command"]


def test_a_twin_of_the_recorded_architecture_is_refused(tmp_path):
    weights = timm.create_model("tf_mobilenetv3_small_100", num_classes=2).state_dict()
    torch.save({"arch": "tf_mobilenetv3_small_100", "state_dict": weights}, file := str(tmp_path / "m.pth"))
    checkpoints.from_checkpoint("timm:tf_mobilenetv3_small_100.in1k", file, None)
    with pytest.raises(RefusalError, match="give --arch timm:tf_mobilenetv3_small_100"):
        checkpoints.from_checkpoint("timm:mobilenetv3_small_100", file, None)


def test_a_model_adapted_from_weights_needs_no_arch(tmp_path):
    torch.manual_seed(0)
    torch.save(timm.create_model("test_resnet", num_classes=2).state_dict(), file := tmp_path / "m.pth")
    noise = np.random.default_rng(0).integers(0, 120, (60, 32, 32, 3), dtype=np.uint8)
    noise[::2, ..., 0] += 100
    pictures, labels = list(map(Image.fromarray, noise)), ["red", "grey"] * 30
    flags = {"arch": "timm:test_resnet", "size": 32, "resize": "stretch"}
    mcdcli.adapt(file, pictures, labels, output=tmp_path / "new.onnx", **flags)
    assert mcdcli.score(tmp_path / "new.onnx", pictures)["prediction"].to_pylist() == labels


def test_arch_is_refused_for_a_whole_network():
    with pytest.raises(mcdcli.UsageError, match="--arch is for a file of weights"):
        mcdcli.inspect("sample_models/digits/digits.onnx", arch=SMALL)


@pytest.mark.parametrize("name", ["model.pkl", "model.joblib"])
def test_a_scikit_learn_file_gets_skl2onnxs_advice(name, tmp_path):
    import joblib
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression()
    joblib.dump(model, tmp_path / "model.joblib", compress=3)
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(model))
    with pytest.raises(mcdcli.McdcliError, match="skl2onnx"):
        mcdcli.inspect(tmp_path / name)
