"""Inputs, models and checks for the tests of `score`."""

import csv
import io
import os
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

SAMPLES = Path(__file__).resolve().parents[1] / "sample_models"
DIGITS = SAMPLES / "digits" / "digits.onnx"
IMAGES = SAMPLES / "digits" / "images"
CANCER = SAMPLES / "cancer" / "cancer.onnx"
PATIENTS = SAMPLES / "cancer" / "patients.csv"
DIABETES = SAMPLES / "diabetes" / "diabetes.onnx"
DIABETICS = SAMPLES / "diabetes" / "patients.csv"

SURE, OTHER_SURE = ((IMAGES / f"clear_{digit}.png").read_bytes() for digit in (0, 2))
DOUBTFUL = (IMAGES / "ambiguous_0.png").read_bytes()


def command(*arguments):
    return [sys.executable, "-m", "mcdcli", "score", *map(str, arguments)]


def put(path, content, age=60):
    """Write a file that is old enough not to wait."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    os.utime(path, (time.time() - age,) * 2)
    return path


def put_digits(folder, names, seed=0):
    """Noisy copies of the sample digits, all different; some are referred and some not."""
    random = np.random.default_rng(seed)
    digits = [np.asarray(Image.open(path).convert("L"), float) for path in sorted(IMAGES.glob("*.png"))]
    for name in names:
        pixels = digits[random.integers(len(digits))] + random.normal(0, 8, digits[0].shape)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(picture := io.BytesIO(), "PNG")
        put(Path(folder, name), picture.getvalue())


def patients(count, start=0):
    """A table of the sample's rows, repeated under the ids R<start>, R<start + 1>, ..."""
    header, *lines = PATIENTS.read_text().splitlines()
    rows = (f"R{at},{lines[at % len(lines)].partition(',')[2]}\n" for at in range(start, start + count))
    return header + "\n" + "".join(rows)


def rows_of(source):
    """Of a CSV's path or text."""
    text = source.read_bytes().decode() if isinstance(source, Path) else source
    return list(csv.DictReader(io.StringIO(text, newline="")))


def column(source, name):
    return [row[name] for row in rows_of(source)]


def assert_same_rows(found, expected, but=("scored_at",)):
    """Text exactly, and figures to rounding, since batches may differ."""
    assert [row["id"] for row in found] == [row["id"] for row in expected]
    for one, other in zip(found, expected, strict=True):
        assert [name for name in one if name not in but] == [name for name in other if name not in but]
        for name in one.keys() - set(but):
            if one[name] != other[name]:
                assert float(one[name]) == pytest.approx(float(other[name]), rel=1e-4, abs=1e-5), (one, name)


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return found


def tiny_model(path, shape, *operators):
    """Dropout, then element-wise operators, on items of a shape."""
    from onnx import TensorProto, helper, save

    nodes = [helper.make_node("Dropout", ["x", "rate"], ["0"])]
    nodes += [helper.make_node(name, [str(at)], [str(at + 1)]) for at, name in enumerate(operators)]
    ends = [
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, ["B", *shape])]
        for n in ("x", str(len(operators)))
    ]
    graph = helper.make_graph(
        nodes, "tiny", *ends, [helper.make_tensor("rate", TensorProto.FLOAT, [], [0.25])]
    )
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def policy_for(model, path, **fields):
    """The model's own settings, as a policy."""
    import tomllib

    import tomli_w

    from mcdcli.models.files import model_hash
    from mcdcli.sampling.masks import MASK_VERSION
    from mcdcli.settings.policy import Policy, policy_table
    from mcdcli.settings.seal import seal_of

    document = tomllib.loads(model.with_suffix(".toml").read_text())
    document["threshold"] = fields.pop("threshold", ["std=0.1"])
    fields = {"model_hashes": (model_hash(model),), "mask_version": MASK_VERSION} | fields
    document["policy"] = policy_table(Policy(**fields))
    document["policy"]["seal"] = seal_of(document)
    return put(path, tomli_w.dumps(document))


def novelty_policy(path, limit):
    """For the digit model: novelty is measured from the plain origin of its features."""
    import hashlib

    from mcdcli.settings import load_settings
    from mcdcli.settings.policy import StoredCheck

    digit = np.zeros((1, 1, 28, 28), np.float32)
    width = sampled_by(DIGITS, load_settings(DIGITS, None, {}), digit).features.shape[1]
    file = Path(path).with_suffix(".npz")
    if not file.exists():
        np.savez(file, mean=np.zeros(width), covariance=np.eye(width))
    digest = hashlib.sha256(file.read_bytes()).hexdigest()
    return policy_for(DIGITS, path, checks={"novelty": StoredCheck(limit, file, digest)}, temperature=1.5)


def sampled_by(model, settings, x):
    """All that the sampler can keep of these items."""
    from mcdcli.sampling.loaded_model import LoadedModel
    from mcdcli.sampling.sampler import Keep
    from mcdcli.types import Tensors

    sampler = LoadedModel(model, settings).bind((x.shape[1:],))
    return sampler.run(Tensors({"x": x}), Keep(plain=True, passes=True, features=True))
