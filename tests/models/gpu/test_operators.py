"""Each operator against the onnx package's own cases, and against ONNX Runtime on random nodes."""

import importlib
import pkgutil
import warnings
from collections import defaultdict

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch
from onnx.backend.test.case import node as case_modules
from torch import nn

from mcdcli.models.gpu.faults import UnsupportedError
from mcdcli.models.gpu.graph import TorchGraph
from mcdcli.models.gpu.operators import OPERATORS
from mcdcli.models.gpu.operators.layers import ATTENTION, SAFE_SOFTMAX
from mcdcli.models.gpu.operators.operator import TYPES
from mcdcli.models.gpu.program import GraphProgram
from mcdcli.models.onnx.runtime import open_session
from mcdcli.types import Tensors
from tests.models import graphs, networks
from tests.models.gpu.random_nodes import Node
from tests.models.gpu.test_programs import bound

# The variants that the engine refuses by name, so that a model with one runs on the CPU.
REFUSED = {
    "AveragePool": {"AveragePool with dilations", "pooling with gaps and SAME padding"},
    "BatchNormalization": {"the further outputs of BatchNormalization"},
    "LSTM": {"LSTM with peepholes or coupled gates"},
    "MaxPool": {"the further outputs of MaxPool"},
    "Resize": {
        "Resize in mode half_pixel_symmetric",
        "Resize in mode tf_crop_and_resize",
        "Resize that keeps the aspect ratio",
        "Resize with antialias",
    },
    "Div": {"Div by integers that depend on the items' values"},
    "Mod": {"Mod by integers that depend on the items' values"},
    "Pow": {"Pow of integers to a float"},
    "TopK": {"TopK of floats, or unsorted"},
    "ScatterElements": {
        f"ScatterElements with the reduction {each}" for each in ("max", "mean", "min", "mul")
    },
    "ScatterND": {f"ScatterND with the reduction {each}" for each in ("max", "mean", "min", "mul")},
}


@pytest.fixture(scope="module")
def cases():
    """The cases of one node, by operator. They are made as their modules are imported."""
    wanted = {name.lower() for name in (*OPERATORS, "If", "Constant")}
    wanted |= {"batchnorm", "instancenorm", "greaterequal", "lessequal", "rangeop"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for module in pkgutil.iter_modules(case_modules.__path__):
            if module.name.replace("_", "") in wanted:
                importlib.import_module(f"{case_modules.__name__}.{module.name}")
    found = defaultdict(list)
    for case in case_modules._NodeTestCases:
        graph = case.model.graph
        types = {each.type.tensor_type.elem_type for each in (*graph.input, *graph.output)}
        if len(graph.node) == 1 and types <= TYPES.keys():
            found[graph.node[0].op_type].append(case)
    return found


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def outputs_of(case, on_device):
    """Run a case with its inputs on the host, or with all on the device that may be."""
    op = case.model.graph.node[0].op_type
    graph = TorchGraph(ir.from_proto(case.model), "cpu")
    plain = OPERATORS[op].plain if op in OPERATORS else (0,)
    sizes = {name for at, name in enumerate(case.model.graph.node[0].input) if at in plain}
    given = {
        name: torch.tensor(as_array(each)) if on_device and name not in sizes else as_array(each)
        for name, each in zip(graph.inputs, case.data_sets[0][0], strict=True)
    }
    found, strays = graph.run(given)
    assert not any(strays)
    return [np.asarray(each) for each in found.values()]


@pytest.mark.parametrize("op", [*(op for op in OPERATORS if "." not in op), "If", "Constant"])
def test_an_operator_passes_the_cases_of_onnx(cases, op):
    passed, refused = 0, set()
    for case in cases[op]:
        try:
            found = [outputs_of(case, on_device) for on_device in (True, False)]
        except UnsupportedError as error:
            refused.add(error.what)
            continue
        for outputs in found:
            for ours, theirs in zip(outputs, map(as_array, case.data_sets[0][1]), strict=True):
                assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), case.name
                np.testing.assert_allclose(ours, theirs, case.rtol, case.atol, err_msg=case.name)
        passed += 1
    print(f"{op}: {passed} of {len(cases[op])}")
    assert passed
    assert refused == REFUSED.get(op, set())


# Where ONNX Runtime's NaN spreads, or ours, among neighbouring values is an accident of the arithmetic.
SPREADING = ("Normalization", "Resize", "Upsample")


def is_compared(node):
    """Fail if the engine's numbers are not ONNX Runtime's. It may give none where an input is extreme."""
    model = node.model()
    try:
        session = open_session(model.SerializeToString())
    except Exception:  # such a model never loads
        return False
    try:
        expected = session.run(None, node.fed)
    except Exception:
        expected = None
    try:
        given = {name: torch.tensor(each) for name, each in node.fed.items()}
        found, strays = TorchGraph(ir.from_proto(model), "cpu").run(given)
    except UnsupportedError:
        return False
    except (ValueError, RuntimeError, IndexError):
        assert expected is None, node
        return False
    found = [np.asarray(each) for each in found.values()]
    if expected is None:
        assert any(strays) or not np.isfinite(found[0]).all(), node
        return False
    assert not any(strays), node
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), node
        excused = ~np.isfinite(ours) & node.extreme
        excused |= node.op.endswith(SPREADING) and excused.any()
        slack = 1e-2 if "Normalization" in node.op else 1e-4  # of a group of equal values
        np.testing.assert_allclose(ours[~excused], theirs[~excused], 1e-3, slack, err_msg=str(node))
    return True


@pytest.mark.parametrize("op", sorted(OPERATORS.keys() - {ATTENTION, SAFE_SOFTMAX}))
def test_random_nodes_give_onnxruntimes_values(op):
    intricate = ("Pool", "ConvTranspose", "Resize", "Slice", "Split")
    seeds = range(60 if op.endswith(intricate) else 12)
    assert sum(is_compared(Node(op, seed, extreme=seed % 2 == 1)) for seed in seeds) > 1


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize("way", ["half_pixel", "asymmetric"])
def test_a_resize_breaks_ties_as_onnxruntime(rounding, way):
    resize = f'Resize<axes=[2], nearest_mode="{rounding}", coordinate_transformation_mode="{way}">'
    body = f"s = Constant<value=int64[1] {{14}}>()\n y = {resize}(x, , , s)"
    assert_as_on_onnxruntime(body, range(1, 40))


def run_alone(op, *given, **attributes):
    return OPERATORS[op].run(*map(torch.tensor, given), **attributes)


def test_a_float_that_no_integer_holds_is_never_cast(monkeypatch):
    """Each kind of processor has its own result for that."""
    usual = torch.Tensor.to
    monkeypatch.setattr(torch.Tensor, "to", lambda x, dtype: usual(x.nan_to_num(0, 0, 0), dtype))
    found = run_alone("Cast", [np.nan, np.inf, 3e9, -2.5], to=ir.DataType.INT32)
    assert found.tolist() == [-(2**31)] * 3 + [-2]


@pytest.mark.parametrize("op", ["LayerNormalization", "RMSNormalization", "GroupNormalization"])
def test_a_variance_that_overflows_gives_no_number(op):
    groups = {"num_groups": 1} if op == "GroupNormalization" else {}
    weights = [[1.0, 1, 1]] * (1 if op == "RMSNormalization" else 2)
    found = run_alone(op, [[1.0, 2, 3], [1, -3e19, 3e19]], *weights, **groups)
    assert (found[0] if isinstance(found, tuple) else found).isnan().any(1).tolist() == [False, True]


def test_a_tensor_beyond_cudas_counting_halves_the_batch(monkeypatch, tmp_path):
    path, items = graphs.write(tmp_path), Tensors({"x": np.tile(graphs.X, (8, 1))})
    sampler = bound(path, ((4,),), device="cpu", engine="torch", passes=4, batch_size=40)
    expected, counts, usual = sampler.sample(items), [], GraphProgram.trunk
    monkeypatch.setattr("mcdcli.models.gpu.graph._MOST_VALUES", 40 * 8 - 1)
    monkeypatch.setattr(GraphProgram, "trunk", lambda self, x: counts.append(len(x)) or usual(self, x))
    np.testing.assert_allclose(sampler.sample(items), expected, atol=1e-5)
    assert counts[:2] == [40, 20]


class Packed(nn.Module):
    """Sorts sequences by their lengths, which are their first values."""

    def __init__(self):
        super().__init__()
        self.cell, self.drop, self.out = nn.GRU(1, 4, 2, batch_first=True), nn.Dropout(0.3), nn.Linear(4, 3)

    def forward(self, x):
        lengths = x[:, 0].abs().long() % 4 + 1
        packed = nn.utils.rnn.pack_padded_sequence(
            x[..., None], lengths, batch_first=True, enforce_sorted=False
        )
        return self.out(self.drop(self.cell(packed)[1][-1]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["packed", "pipeline"])
def test_what_is_exported_around_a_network(kind, tmp_path):
    x = graphs.X * 3
    if kind == "packed":
        path = networks.export(Packed().eval(), torch.tensor(x), tmp_path, "onnx-legacy")
    else:
        x[0, 0] = np.nan
        before = """f = ai.onnx.ml.Imputer<imputed_value_floats=[0.5], replaced_value_float=nan>(x)
        s = ai.onnx.ml.Scaler<offset=[1.0, 2.0, 0.0, -1.0], scale=[0.5, 1.0, 2.0, 0.1]>(f)
        a = MatMul(s, w1)\n h = Tanh(a)\n"""
        path = graphs.write(tmp_path, before + graphs.DROPOUT + graphs.OUT)
    expected, single, half = (
        bound(path, ((4,),), device="cpu", **flags).sample(Tensors({"x": x}))
        for flags in ({}, {"engine": "torch"}, {"engine": "torch", "precision": "float16"})
    )
    np.testing.assert_allclose(single, expected, atol=1e-5, equal_nan=False)
    np.testing.assert_allclose(half, expected, atol=1e-2)


@pytest.mark.parametrize("op", ["MatMul", "Div", "Mod"])
def test_integers_that_cuda_cannot_handle_are_refused(op):
    model = graphs.build(f"y = {op}(x, x)", "(int64[2,2] x) => (int64[2,2] y)")
    with pytest.raises(UnsupportedError, match=f"{op} by integers"):
        TorchGraph(ir.from_proto(model), "cpu").run({"x": torch.ones(2, 2, dtype=torch.int64)})


def assert_as_on_onnxruntime(body, lengths):
    model = graphs.build(body, "(float[N,2,L] x) => (float[N,2,M] y)", opset=18)
    session, graph = open_session(model.SerializeToString()), TorchGraph(ir.from_proto(model), "cpu")
    for length in lengths:
        x = np.random.default_rng(0).normal(size=(3, 2, length)).astype(np.float32)
        found = graph.run({"x": torch.tensor(x)})[0]["y"]
        np.testing.assert_allclose(found, session.run(None, {"x": x})[0], atol=1e-5, err_msg=str(length))


def test_two_branches_may_use_one_name():
    body = """
    length = Shape<start=2>(x)\n few = Constant<value=int64[1] {5}>()\n short = Less(length, few)
    y = If(short) <
        then_branch = a () => (float[N,2,L] o) <float k = {2.0}> { o = Mul(x, k) },
        else_branch = b () => (float[N,2,L] o) <float k = {3.0}> { o = Mul(x, k) }
    >"""
    assert_as_on_onnxruntime(body, [3, 11, 4])


def test_a_resize_that_keeps_a_short_texts_length_changes_nothing():
    body = 's = Constant<value=float[3] {1, 1, 1.1}>()\n y = Resize<mode="linear">(x, , s)'
    assert_as_on_onnxruntime(body, [4, 9, 11])


def test_a_text_too_short_to_reflect_fails_as_on_onnxruntime():
    body = 'p = Constant<value=int64[6] {0, 0, 2, 0, 0, 2}>()\n y = Pad<mode="reflect">(x, p)'
    assert_as_on_onnxruntime(body, [3, 11])
    with pytest.raises(ValueError, match="too short to pad"):
        assert_as_on_onnxruntime(body, [2])


def test_attention_takes_no_more_sequences_a_call_than_cuda_can(monkeypatch):
    query, key, value = torch.randn(3, 1 << 16, 1, 2, 2, generator=torch.Generator().manual_seed(0))
    counts, usual = [], torch.nn.functional.scaled_dot_product_attention
    monkeypatch.setattr(
        torch.nn.functional,
        "scaled_dot_product_attention",
        lambda *given, scale: counts.append(len(given[0])) or usual(*given, scale=scale),
    )
    found = OPERATORS[ATTENTION].run(query, key, value, 0.5)
    assert counts == [65535, 1]
    np.testing.assert_allclose(found, (query @ key * 0.5).softmax(-1) @ value, atol=1e-5)
