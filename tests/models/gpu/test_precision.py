"""--precision float16 and --compile, on the CPU."""

import shutil

import numpy as np
import onnx_ir as ir
import pytest
import torch
from onnx import numpy_helper
from torch import nn

import mcdcli
from mcdcli.models.gpu import compiling
from mcdcli.models.gpu.graph import TorchGraph
from mcdcli.models.gpu.operators import OPERATORS
from mcdcli.models.gpu.operators.layers import ATTENTION
from mcdcli.models.gpu.operators.operator import Operator
from mcdcli.models.gpu.program import _prepared
from mcdcli.models.onnx.runtime import CUT, MASK
from mcdcli.sampling.sampler import Keep
from mcdcli.types import Tensors
from tests.inputs.encoding.census import scored
from tests.inputs.text.test_text import Attending, exported, reviews
from tests.models import graphs, networks
from tests.models.gpu.test_programs import LooksUp, Unusual, blocks, bound
from tests.models.networks import export, prepared
from tests.scenes import DIGITS, IMAGES, rows_of

# A run that gave float16 up would be right whatever the rules that are tested here.
pytestmark = pytest.mark.filterwarnings("error:.*the run goes on in float32")
ON_TORCH = {"device": "cpu", "engine": "torch"}


def test_products_run_in_float16_and_softmax_and_normalisation_in_float32(tmp_path, monkeypatch):
    network, x = prepared(lambda: nn.Sequential(nn.Tanh(), networks.Encoder()), (5, 8))
    sampler = bound(
        export(network, x, tmp_path), ((5, 8),), **ON_TORCH, precision="float16", task="multiclass"
    )
    types, usual = {}, TorchGraph._on_device

    def watched(graph, step, given, run):
        found = usual(graph, step, given, run)
        types.setdefault(step.op, set()).add((found[0] if isinstance(found, tuple) else found).dtype)
        return found

    sampler.sample(Tensors({"x": x.numpy().repeat(2, 0)}))  # the first items run in float32 too
    monkeypatch.setattr(TorchGraph, "_on_device", watched)
    figures = sampler.run(Tensors({"x": x.numpy()}), Keep()).figures
    assert types["MatMul"] == types["Gemm"] == {torch.float16}
    assert types["Softmax"] == types["LayerNormalization"] == types["ReduceMean"] == {torch.float32}
    assert figures.class_std.dtype == np.float64


class Squashed(nn.Module):
    """An infinity would come out of the first layer as a plausible number."""

    def __init__(self, squash):
        super().__init__()
        self.squash, self.drop, self.last = squash, nn.Dropout(0.3), nn.Linear(16, 3)
        self.first = nn.Sequential(nn.Linear(6, 6, bias=False), nn.Linear(6, 16))
        nn.init.eye_(self.first[0].weight)  # a product of raw features is always in float32

    def forward(self, x):
        return self.last(self.drop(self.squash(self.first(x))))


SQUASHES = {
    "none": lambda x: x.relu(),
    "tanh": lambda x: (x * 1e-4 * 1e-2).tanh(),
    "clip": lambda x: (x * 1e-4 * 1e-2).clamp(-1, 1),
    "spelled norm": lambda x: x / (x * x).mean(-1, keepdim=True).sqrt(),
}


@pytest.mark.parametrize("squash", SQUASHES)
def test_an_overflow_is_done_again_in_float32_and_its_neighbours_stay(squash, tmp_path):
    network, x = prepared(lambda: Squashed(SQUASHES[squash]), (6,))
    path, x = export(network, x, tmp_path, "onnx-legacy"), x.numpy() * np.float32(1000)
    half, single = (bound(path, ((6,),), **ON_TORCH, precision=each) for each in ("float16", "float32"))
    large = x.copy()
    large[2, 0] = 3e5
    usual, found, expected = (
        half.sample(Tensors({"x": x})),
        *(each.sample(Tensors({"x": large})) for each in (half, single)),
    )
    np.testing.assert_array_equal(found[:, 2], expected[:, 2])
    np.testing.assert_array_equal(np.delete(found, 2, 1), np.delete(usual, 2, 1))
    assert (
        0 < np.abs(np.delete(found - expected, 2, 1)).max() < 0.01 * np.abs(np.delete(expected, 2, 1)).max()
    )
    ours, theirs = (
        each.run(Tensors({"x": large}), Keep(features=True, stages=True)) for each in (half, single)
    )
    np.testing.assert_allclose(ours.features[2], theirs.features[2], rtol=1e-2)
    np.testing.assert_allclose(ours.stages[2], theirs.stages[2], rtol=1e-2)


def attended(x):
    """The first step may attend to nothing, which gives it zeros."""
    steps, allowed = x.reshape(-1, 1, 4, 4), torch.ones(4, 4, dtype=torch.bool).tril(-1)
    return nn.functional.scaled_dot_product_attention(steps, steps, steps, allowed).flatten(1)


HIDERS = {
    "comparison": lambda x: torch.where(x > 0, x, 0.0),
    "nan_to_num": lambda x: x.nan_to_num(0.0),
    "sign": torch.sign,
    "cast": lambda x: x.int().float(),
    "relu of a product": lambda x: (1e4 - x.abs() * 1e-2).relu(),
    "masked attention": attended,
}


class HidesInTheHead(Squashed):
    def forward(self, x):
        return self.last(self.squash(self.drop(self.first(x))))


@pytest.mark.parametrize(
    ("make", "hider"), [*((Squashed, name) for name in HIDERS), (HidesInTheHead, "comparison")]
)
def test_no_operator_hides_an_overflow(make, hider, tmp_path):
    network, x = prepared(lambda: make(HIDERS[hider]), (6,))
    path, large = export(network, x, tmp_path, "onnx-legacy"), x.numpy().copy()
    large[:, 0] = 3e3 if hider == "masked attention" else 1e5
    found, expected = (
        bound(path, ((6,),), **flags).sample(Tensors({"x": large}))
        for flags in (ON_TORCH | {"precision": "float16"}, {"device": "cpu"})
    )
    np.testing.assert_allclose(found, expected, atol=0.01 * np.abs(expected).max(), equal_nan=False)


def test_masked_attention_still_runs_in_float16(tmp_path):
    path = export(*prepared(lambda: Squashed(attended), (6,)), tmp_path, "onnx-legacy")
    steps = bound(path, ((6,),), **ON_TORCH).members[0].program._trunk._steps
    products = [step.is_single for step in steps if step.op in ("Gemm", "MatMul")]
    assert products == [True, False, False, False]


def in_both_precisions(body, x, stored, name="x"):
    """Return a graph's outputs in float16, before any is done again, and in float32."""
    axes = ",".join("?" * np.ndim(x))
    model = graphs.build(body, f"(float[{axes}] {name}) => (float y)", opset=18)
    for key, values in stored.items():
        model.graph.initializer.append(numpy_helper.from_array(np.array(values, np.float32), key))
    graph, given = _prepared(ir.from_proto(model), "cpu"), {name: torch.tensor(x, dtype=torch.float32)}
    return [graph.run(given, half)[0]["y"].float().numpy() for half in (True, False)]


MAXIMA = {
    "Relu": "y = Relu(h)",
    "MaxPool": "y = MaxPool<kernel_shape=[2]>(h)",
    "GlobalMaxPool": "y = GlobalMaxPool(h)",
    "padded MaxPool": """p = Constant<value=int64[6] {0, 0, 1, 0, 0, 1}>()\n low = Constant<value=float {-3e38}>()
        wide = Pad(h, p, low)\n y = MaxPool<kernel_shape=[4]>(wide)""",
    "attention": """one = Constant<value=int64[1] {3}>()\n u = Unsqueeze(h, one)\n q = Tanh(b)
        k = Transpose<perm=[0,1,3,2]>(u)\n s = MatMul(q, k)\n p = Softmax<axis=-1>(s)\n y = MatMul(p, v)""",
}


@pytest.mark.parametrize("maximum", MAXIMA)
def test_no_maximum_hides_a_large_input(maximum):
    """-100000 enters float16 as minus infinity, although it gives the larger of two results."""
    stored = {"w": [[[1e-4], [1]]], "b": [[[[9]]]], "v": [[[[1], [2]]]]}
    x = [[[-1e5, 0], [15, 1]], [[-1e4, 0], [15, 1]]]
    half, single = in_both_precisions(f"h = Conv({CUT}, w)\n {MAXIMA[maximum]}", x, stored, CUT)
    assert np.isnan(half[0]).any()
    np.testing.assert_allclose(half[1], single[1], 1e-2)


def test_an_item_that_would_underflow_is_done_again():
    x = np.array([1e-9, 1e-6, 1e-2, 0])[:, None, None] * [[[1], [2]]]
    half, single = in_both_precisions(
        "h = Conv(x, w)\n y = LpNormalization<axis=1>(h)", x, {"w": np.eye(2)[..., None]}
    )
    assert np.isnan(half[:2]).all()
    np.testing.assert_allclose(half[2:], single[2:], 1e-3)


def test_raw_features_keep_their_digits():
    """A scaler is folded into the first layer, which takes a latitude and an income."""
    stored = {"first": [[10, 0], [0, 1e-5]], "b": [-476, -1], "second": np.eye(2)}
    body = "g = Gemm(x, first, b)\n h = Relu(g)\n y = MatMul(h, second)"
    half, single = in_both_precisions(body, [[47.61, 6e4], [47.64, 2.5e5]], stored)
    assert (half != single).any()
    np.testing.assert_allclose(half, [[0.1, 0], [0.4, 1.5]], 1e-3)


class Latitudes(nn.Module):
    """A scaler is folded into the layer that takes them. Dropout follows it, or lies on a branch beside them."""

    def __init__(self, layer, before=None):
        super().__init__()
        self.layer, self.before, self.drop = layer, before, nn.Dropout(0.2)
        with torch.no_grad():
            layer.weight *= 30
            layer.bias -= 47.6 * layer.weight.flatten(1).sum(1)

    def forward(self, x):
        if self.before:
            return self.layer(self.before(x, self.drop)).flatten(1)
        return self.drop(self.layer(x)).flatten(1)


RAW = {
    "in the head": lambda: Latitudes(nn.Linear(4, 3), lambda x, drop: x + drop(x - 47.6)),
    "averaged": lambda: Latitudes(nn.Linear(4, 3), lambda x, drop: x.mean(1) + drop(x[:, 0] - 47.6)),
    "a signal": lambda: nn.Sequential(nn.Conv1d(2, 3, 2), nn.InstanceNorm1d(3), nn.Dropout(), nn.Flatten()),
    "a map": lambda: nn.Sequential(nn.Unflatten(1, (1, 2)), Latitudes(nn.Conv2d(1, 3, 2))),
}


def passes_beside_onnxruntimes(network, x, folder, **flags):
    path = export(network.eval(), x, folder, "onnx-legacy")
    return (
        bound(path, (x.shape[1:],), passes=5, **flags, **more).sample(Tensors({"x": x.numpy()}))
        for more in (ON_TORCH | {"precision": "float16"}, {"device": "cpu"})
    )


@pytest.mark.parametrize("kind", RAW)
def test_raw_features_keep_their_digits_on_any_way_to_a_product(kind, tmp_path):
    torch.manual_seed(0)
    network, x = RAW[kind](), 47.6 + 0.03 * torch.randn(5, 2, 4)
    found, expected = passes_beside_onnxruntimes(network, x, tmp_path, task="multilabel")
    np.testing.assert_allclose(found, expected, atol=2e-3)


def centred(*layers, x):
    """Return a network whose batch normalisations have learnt the offsets that `x` gives them."""
    network = nn.Sequential(*layers, nn.Dropout(0.2), nn.Flatten())
    with torch.no_grad():
        network(x)
    return network


@pytest.mark.parametrize(
    "first", [lambda: nn.Sequential(nn.Linear(4, 4), nn.ReLU()), lambda: nn.LayerNorm(4)]
)
@pytest.mark.parametrize("is_folded", [False, True])
def test_an_offset_that_a_later_layer_cancels_keeps_its_digits(first, is_folded, tmp_path):
    torch.manual_seed(0)
    x = torch.tensor([47.6, 122.3, 12, 30]) + 0.03 * torch.randn(24, 4)
    network = centred(first(), nn.Linear(4, 8), nn.BatchNorm1d(8, 1e-7, momentum=1), x=x).eval()
    if is_folded:
        network[1], network[2] = nn.utils.fuse_linear_bn_eval(network[1], network[2]), nn.Identity()
    np.testing.assert_allclose(
        *passes_beside_onnxruntimes(network, x, tmp_path, task="multilabel"), atol=5e-3
    )


class Jittered(nn.Dropout):
    def forward(self, kelvins):
        return kelvins + super().forward(kelvins - 310)


@pytest.mark.parametrize("shape", [(1, 8, 8), (8, 8), (64,)])
@pytest.mark.parametrize("is_in_the_head", [False, True])
def test_a_picture_that_is_nearly_all_offset_is_done_again(shape, is_in_the_head, tmp_path):
    torch.manual_seed(0)
    kelvins = 310 + 0.3 * torch.randn(5, *shape)
    before = [nn.Flatten(), nn.Unflatten(1, (1, 8, 8)), *[Jittered()] * is_in_the_head]
    network = nn.Sequential(*before, nn.Conv2d(1, 3, 3), nn.InstanceNorm2d(3), nn.Dropout(0.2), nn.Flatten())
    found, expected = passes_beside_onnxruntimes(network, kelvins, tmp_path, task="multilabel")
    np.testing.assert_allclose(found, expected, atol=2e-3)


@pytest.mark.parametrize(
    ("first", "shape", "stored"),
    [
        ("h = MatMul(x, w)", (1, 1, 2, 2), np.eye(2)),
        (
            "s = Constant<value=int64[4] {-1, 1, 2, 2}>()\n r = Reshape(x, s)\n h = Conv(r, w)",
            (1, 4),
            [[[[1]]]],
        ),
    ],
)
def test_a_flat_picture_is_done_again_even_if_its_first_product_is_exact(first, shape, stored):
    x = np.reshape([310.1, 310.4, 310.2, 310.3], shape)
    half, single = in_both_precisions(f"{first}\n y = MatMul(h, v)", x, {"w": stored, "v": np.eye(2)})
    assert np.isnan(half).all() and np.isfinite(single).all()


def test_a_flat_item_that_is_no_picture_stays_in_float16():
    stored = {"first": np.eye(2) / 310, "second": np.eye(2)}
    body = "h = MatMul(x, first)\n y = MatMul(h, second)"
    half, single = in_both_precisions(body, [[[310.1, 310.4]]], stored)
    assert 0 < abs(half - single).max() < 1e-3


@pytest.mark.parametrize("flags", [{"task": "regression"}, {"task": None, "tau": (1.0,)}])
def test_a_regression_keeps_a_spread_far_below_its_value(flags, tmp_path):
    network, x = prepared(lambda: Squashed(torch.relu), (6,))
    nn.init.constant_(network.last.bias, 1998)
    found, expected = passes_beside_onnxruntimes(network, x, tmp_path, **flags)
    np.testing.assert_allclose(found, expected, 0, 0.01)  # float16 has steps of 1 there


@pytest.mark.parametrize(
    ("rest", "weight", "is_half"),
    [
        ("y = MatMul(d, w)", 1, True),
        ("y = MatMul(d, w)", 1e6, False),
        ("p = MatMul(d, w)\n y = Add(p, d)", 1, False),
        ("p = MatMul(d, w)\n y = Sign(p)", 1, False),
    ],
)
def test_a_mask_is_applied_in_float16_only_before_a_product_in_float16(rest, weight, is_half):
    signature = f"(float[2,2] {CUT}, float[2] {MASK}) => (float[2,2] y)"
    model = graphs.build(f"d = Mul({CUT}, {MASK})\n {rest}", signature)
    model.graph.initializer.append(numpy_helper.from_array(np.full((2, 2), weight, np.float32), "w"))
    graph, seen = _prepared(ir.from_proto(model), "cpu"), []
    graph.narrow_masks()
    graph._steps[0].operator = Operator(lambda x, mask: seen.append(x.dtype) or x * mask, "follows")
    graph.run({CUT: torch.ones(2, 2), MASK: torch.ones(2)}, half=True)
    assert seen == [torch.float16 if is_half else torch.float32]


class Spectrogram(nn.Module):
    """Sums the power of a quiet sound's frequencies into bands, and compresses it."""

    def __init__(self, filters, compress):
        super().__init__()
        self.filters, self.compress = filters, compress
        self.bands, self.drop = torch.rand(4, 3), nn.Dropout(0.2)

    def forward(self, x):
        return self.drop(self.compress(self.filters(x) ** 2 @ self.bands)).flatten(1)


@pytest.mark.parametrize(
    ("filters", "compress"),
    [
        (lambda: nn.Linear(4, 4, bias=False), lambda power: (power + 1e-12).log() / 10),
        (lambda: nn.Conv1d(2, 2, 1, groups=2, bias=False), lambda power: power**0.1),
    ],
)
def test_a_quiet_band_does_not_vanish(filters, compress, tmp_path):
    network, x = prepared(lambda: Spectrogram(filters(), compress), (2, 4))
    x[:, 0] *= 1e-5
    found, expected = passes_beside_onnxruntimes(network, x, tmp_path, task="multilabel")
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_pictures_and_lone_columns_stay_in_float16():
    stored = {"w": np.ones((1, 1, 2, 2)), "b": [2]}
    half, single = in_both_precisions("y = Conv(x, w, b)", np.full((1, 1, 2, 2), 0.1), stored)
    assert 0 < abs(half - single).item() < 2e-3
    np.testing.assert_array_equal(*in_both_precisions("y = Neg(x)", [[1e-3], [1]], {}))


def test_fused_attention_gives_no_number_for_a_query_that_is_none():
    query = torch.tensor([1, torch.nan, torch.inf, 1e30]).reshape(4, 1, 1, 1).expand(4, 1, 2, 8).contiguous()
    found = OPERATORS[ATTENTION].run(query, torch.full((4, 1, 8, 2), -1e10), torch.ones(4, 1, 2, 8), 1.0)
    assert found.isnan().any(-1).flatten(1).tolist() == [[False] * 2] + [[True] * 2] * 3


@pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")
def test_padded_texts_in_float16(tmp_path):
    path, texts = exported(Attending, "onnx", tmp_path)[1], reviews(10, longest=6)
    flags = {"text_column": "text", "shape": "12", "passes": 4}
    half, single = scored(path, texts, **flags, **ON_TORCH, precision="float16"), scored(path, texts, **flags)
    assert 0 < np.abs(half["mean"] - single["mean"]).max() < 0.01


def test_a_model_that_float16_moves_too_far_is_refused(stand_in, monkeypatch, cli):
    rough = Operator(lambda x: x.relu() * (2 if x.dtype == torch.float16 else 1), "follows")
    monkeypatch.setitem(OPERATORS, "Relu", rough)
    result = cli("score", DIGITS, IMAGES, "--precision", "float16")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "in float16 it gives other outputs" in result.stderr and "--precision" in result.stderr


@pytest.mark.parametrize("flag", [["--precision", "float16"], ["--compile"]])
@pytest.mark.parametrize("where", [[], ["--device", "cpu"], ["--engine", "onnxruntime"]])
def test_the_flags_are_refused_without_a_gpu(flag, where, cli, monkeypatch):
    monkeypatch.delenv("MCDCLI_DEVICE")
    result = cli("score", DIGITS, IMAGES, *flag, *where)
    assert result.exit_code == 2 and flag[0] in result.stderr and "is for a GPU" in result.stderr


@pytest.mark.parametrize("flag", [{"precision": "float16"}, {"compile": True}])
def test_the_flags_are_refused_on_torchscript(flag, stand_in, tmp_path):
    network, x = prepared(Unusual, (6,))
    with pytest.raises(mcdcli.UsageError, match=r"need a model that runs as ONNX.*Atan"):
        mcdcli.Scorer(export(network, x, tmp_path), task="regression", **flag).sample(x)


def test_a_policy_holds_float16(stand_in, cli, tmp_path, monkeypatch):
    policy, half = tmp_path / "policy.toml", ("--precision", "float16")
    assert cli("calibrate", DIGITS, IMAGES, "--refer-rate", "0.9", *half, "-o", policy).exit_code == 0
    assert 'precision = "float16"' in policy.read_text()
    under, flagged = cli("score", DIGITS, IMAGES, "--config", policy), cli("score", DIGITS, IMAGES, *half)
    assert "ran on torch (cpu:0) in float16" in under.stderr
    assert [row["std"] for row in rows_of(under.stdout)] == [row["std"] for row in rows_of(flagged.stdout)]
    assert "would void" in cli("score", DIGITS, IMAGES, "--config", policy, "--precision", "float32").stderr
    monkeypatch.setattr("mcdcli.models.gpu.choosing.may_have_nvidia_gpu", lambda: False)
    for device in ("auto", "cpu"):
        refused = cli("score", DIGITS, IMAGES, "--config", policy, "--device", device)
        assert refused.exit_code == 2 and "calibrated with --precision float16" in refused.stderr


def test_explaining_float16s_results_needs_a_gpu(stand_in, cli, tmp_path, monkeypatch):
    results = tmp_path / "r.csv"
    assert cli("score", DIGITS, IMAGES, "--precision", "float16", "-o", results).exit_code == 0
    flags = "report", results, "--images", IMAGES, "--explain", DIGITS, "-o", tmp_path / "r.html"
    assert cli(*flags).exit_code == 0
    monkeypatch.setattr("mcdcli.models.gpu.choosing.may_have_nvidia_gpu", lambda: False)
    refused = cli(*flags)
    assert refused.exit_code == 2 and "scored with --precision float16 on a GPU" in refused.stderr


def test_an_incremental_output_keeps_one_precision(stand_in, cli, tmp_path):
    flags = "score", DIGITS, IMAGES, "--incremental", "--settle", "0", "-o", tmp_path / "r.csv"
    assert cli(*flags).exit_code == 0
    assert "--precision was float32 and is now float16" in cli(*flags, "--precision", "float16").stderr


@pytest.fixture
def compiled(monkeypatch):
    """Counts the graphs that are compiled, and their calls. torch traces them, but writes no kernels."""
    calls, usual = [], torch.compile

    def counting(function, **options):
        calls.append(0)
        at, fused = len(calls) - 1, usual(function, backend="eager", **options)

        def call(*tensors):
            calls[at] += 1
            return fused(*tensors)

        return call

    monkeypatch.setattr(torch, "compile", counting)
    return calls


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_only_full_batches_are_compiled_and_give_the_same_passes(compiled, precision, tmp_path):
    network, x = prepared(blocks, (3, 70, 70))
    path, items = export(network, x, tmp_path, "onnx-legacy"), Tensors({"x": x.numpy()})
    flags = {**ON_TORCH, "precision": precision, "batch_size": 2, "passes": 5}
    fused, plain = (bound(path, ((3, 70, 70),), **flags, compile=each) for each in (True, False))
    np.testing.assert_array_equal(fused.sample(items), plain.sample(items))
    assert compiled == [2, 10]  # the trunk and the head, for the second and third of four batches


def test_a_compiled_lookup_still_fails_its_item_alone(compiled, tmp_path, monkeypatch):
    monkeypatch.setattr("mcdcli.sampling.sampler.stray_codes", lambda spec, values: {})
    x = torch.tensor([[4.0, 1, 2], [0, 2, 1]] * 3 + [[5, 0, 0], [1, 1, 1]])
    sampler = bound(
        export(LooksUp().eval(), x, tmp_path, "onnx-legacy"), ((3,),), **ON_TORCH, compile=True, batch_size=2
    )
    with pytest.warns(mcdcli.McdcliWarning, match="beyond the model's table"):
        found = sampler.sample(Tensors({"x": x.numpy()}))
    assert compiled and np.isnan(found).any(axis=(0, 2)).tolist() == [False] * 6 + [True, False]


def _no_compiler(function, **options):
    raise RuntimeError("no C compiler")


@pytest.mark.parametrize(
    ("compiler", "cause"),
    [
        (_no_compiler, "no C compiler"),
        (
            lambda function, **_: lambda *given: [each * 1.01 for each in function(*given)],
            "gives other outputs",
        ),
    ],
)
def test_a_run_goes_on_where_compiling_fails(compiler, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(compiling.torch, "compile", compiler)
    network, x = prepared(networks.mlp, (6,))
    sampler = bound(
        export(network, x, tmp_path, "onnx-legacy"), ((6,),), **ON_TORCH, compile=True, batch_size=2
    )
    with pytest.warns(mcdcli.McdcliWarning, match=f"--compile failed .*{cause}"):
        found = sampler.sample(Tensors({"x": x.numpy()}))
    np.testing.assert_allclose(found, networks.slow_passes(network, x), atol=1e-5)


@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler for the CPU")
@pytest.mark.filterwarnings("error::mcdcli.McdcliWarning")
def test_real_kernels_give_the_same_passes(tmp_path):
    network, x = prepared(networks.mlp, (6,))
    flags = {**ON_TORCH, "precision": "float16", "compile": True, "batch_size": 2}
    sampler = bound(export(network, x, tmp_path, "onnx-legacy"), ((6,),), **flags)
    found = sampler.sample(Tensors({"x": x.numpy()}))
    assert len(sampler.members[0].program._half._compiler._compiled) == 2
    np.testing.assert_allclose(found, networks.slow_passes(network, x), atol=0.02)


def test_compile_is_refused_for_texts_of_any_length(tmp_path):
    with pytest.raises(mcdcli.UsageError, match="--shape N"):
        scored(
            exported(Attending, "onnx", tmp_path)[1], reviews(2), text_column="text", **ON_TORCH, compile=True
        )


def test_trial_items_are_not_compiled(compiled):
    member = bound(DIGITS, ((1, 28, 28),), **ON_TORCH, compile=True).members[0]
    assert member.usable_stages and member.trial(3).plain().size and not compiled
