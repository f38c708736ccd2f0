"""Passes that are summed on a device give the figures of NumPy."""

from dataclasses import fields

import numpy as np
import pytest
import torch
from scipy.special import log_softmax, softmax

import mcdcli
from mcdcli.models.gpu import torch_arrays
from mcdcli.sampling.decoder import interpret, temper
from mcdcli.sampling.figures import figures_of
from mcdcli.sampling.task_inference import make_task
from mcdcli.settings import Settings
from mcdcli.tasks import TASKS
from tests.models import networks
from tests.models.gpu.fake_cuda import fake_cuda
from tests.models.gpu.test_programs import Unusual
from tests.scenes import DIGITS, IMAGES, assert_same_rows, rows_of

CASES = {
    "classes": ("multiclass", (5,), "logits", {}),
    "many classes": ("multiclass", (70,), "logits", {}),
    "probabilities": ("multiclass", (3,), "probabilities", {}),
    "logarithms": ("multiclass", (3,), "log-probabilities", {}),
    "one logit": ("binary", (1,), "logits", {"cutoff": 0.3}),
    "positives": ("multiclass", (4,), "logits", {"positive": ("1", "3")}),
    "labels": ("multilabel", (3,), "logits", {}),
    "values": ("regression", (2,), "values", {"target_std": (2.0, 3.0), "target_mean": (1.0,)}),
    "noise": ("regression", (4,), "values", {"variance_head": "log-variance"}),
    "pixels": ("segmentation", (4, 6, 3), "logits", {}),
}


def figures(case, moved):
    name, shape, kind, given = CASES[case]
    settings = Settings(per_pass=True, **given)
    task = make_task(TASKS[name], shape[-1], settings)
    raw = np.random.default_rng(0).normal(0, 3, (7, 6, *shape)).astype(np.float32)
    if "probabilities" in kind:
        raw = (softmax if kind == "probabilities" else log_softmax)(raw, -1)
    raw[2, 1], raw[3, 4] = np.nan, np.inf
    chunks = (temper(interpret(moved(part), kind, task, settings), task, 1.3) for part in (raw[:4], raw[4:]))
    return figures_of(chunks, task, settings)


@pytest.mark.parametrize("case", CASES)
def test_tensors_give_the_figures_of_arrays(case):
    ours, theirs = figures(case, torch.tensor), figures(case, np.asarray)
    assert theirs.finite.tolist() == ours.finite.tolist() == [True, False, True, True, False, True]
    pairs = [(getattr(ours, each.name), getattr(theirs, each.name)) for each in fields(theirs)]
    for found, expected in [*pairs, *zip(ours.values.values(), theirs.values.values(), strict=True)]:
        if isinstance(expected, np.ndarray):
            assert found.dtype == expected.dtype
            np.testing.assert_allclose(found[ours.finite], expected[ours.finite], rtol=0, atol=2e-6)


@pytest.mark.parametrize("case", CASES)
def test_on_cuda_only_the_sums_come_down(case):
    with fake_cuda() as (log, running), running():
        figures(case, lambda part: torch.empty(part.shape, device="cuda"))
    assert log.count("down") == (3 if case == "pixels" else 1)  # each chunk's outlines too


def test_a_device_that_sums_wrongly_leaves_that_to_numpy(stand_in, monkeypatch, cli):
    monkeypatch.setattr(torch_arrays, "log", torch.log2)
    there, here = (cli("score", DIGITS, IMAGES, "--device", each) for each in ("cuda", "cpu"))
    assert "ran on torch (cpu:0)" in there.stderr
    assert_same_rows(rows_of(there.stdout), rows_of(here.stdout))


@pytest.mark.parametrize(
    "make", [Unusual, lambda: networks.mlp(rate=0.0)], ids=["on the CPU", "without dropout"]
)
def test_an_ensemble_with_another_kind_of_member(make, stand_in, any_work, tmp_path):
    paths = []
    for name, each in (("one", networks.mlp), ("other", make)):
        (tmp_path / name).mkdir()
        network, x = networks.prepared(each, (6,))
        paths.append(networks.export(network, x, tmp_path / name, "onnx-legacy"))
    there, here = (
        mcdcli.Scorer(paths[0], ensemble=paths[1:], task="multiclass", device=each)
        for each in ("auto", "cpu")
    )
    np.testing.assert_allclose(there.score(x).entropy, here.score(x).entropy, atol=1e-5)
    sampler = there._pipeline.model.bind(((6,),))
    assert sampler.on_gpu and sampler.reduces_on_device == (make is not Unusual)


def test_memory_that_runs_out_in_the_statistics_halves_the_batch(stand_in, monkeypatch):
    x = np.random.default_rng(0).random((8, 1, 28, 28))
    scorer = mcdcli.Scorer(DIGITS, device="cuda")
    expected = scorer.score(x).std

    def short_of_memory(values, **options):
        if values.shape[1] > 2:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return torch.amax(values, **options)

    monkeypatch.setattr(torch_arrays, "amax", short_of_memory)
    np.testing.assert_allclose(scorer.score(x).std, expected, atol=1e-6)
