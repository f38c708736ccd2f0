"""ONNX as exporters really write it. Every variant of one network must give that network's passes."""

import numpy as np
import onnx
import pytest

import mcdcli
from mcdcli.models.calls import alpha_terms
from tests.models.graphs import DROPOUT, HIDDEN, OUT, W1, W2, X, build, expected, kept, softmax, write


def raw(path, x=X, **settings):
    return mcdcli.Scorer(path, task="regression", **settings).sample(x)


def plan_of(path, shape=(4,), **settings):
    return mcdcli.Scorer(path, task="regression", **settings)._pipeline.model.bind((shape,)).members[0].plan


def constants(**values):
    return "".join(f"{name} = Constant<value=float {{{value}}}>()\n" for name, value in values.items())


def reshape(source, result, *sizes):
    shape = f"{result}_shape = Constant<value=int64[{len(sizes)}] {{{', '.join(map(str, sizes))}}}>()\n"
    return f"{shape} {result} = Reshape({source}, {result}_shape)\n"


@pytest.mark.parametrize("opset", [6, 7, 10, 11])
def test_old_opsets_keep_the_rate_in_an_attribute(opset, tmp_path):
    path = write(
        tmp_path, HIDDEN + "d = Dropout<ratio=0.25>(h)\n z = MatMul(d, w2)\n y = Softmax(z)", opset=opset
    )
    np.testing.assert_allclose(mcdcli.Scorer(path).sample(X), softmax(expected()), atol=1e-5)


def test_an_opset_newer_than_the_runtime_is_converted(tmp_path):
    np.testing.assert_allclose(
        raw(write(tmp_path, opset=onnx.defs.onnx_opset_version())), expected(), atol=1e-5
    )


@pytest.mark.parametrize(
    ("name", "dtype", "tolerance"), [("float16", np.float16, 2e-2), ("double", np.float64, 1e-5)]
)
def test_other_precisions(name, dtype, tolerance, tmp_path):
    path = write(tmp_path, signature=f"({name}[N,4] x) => ({name}[N,3] y)", dtype=dtype)
    np.testing.assert_allclose(raw(path), expected(), atol=tolerance)


def test_float64_with_an_operator_that_the_runtime_has_only_for_float32(tmp_path):
    body = "b = Selu(x)\n a = MatMul(b, w1)\n h = Tanh(a)\n" + DROPOUT + OUT
    path = write(tmp_path, body, "(double[N,4] x) => (double[N,3] y)", dtype=np.float64)
    np.testing.assert_allclose(raw(path, np.abs(X)), expected(np.abs(X) * 1.050701), atol=1e-4)


def test_uint8_input(tmp_path):
    body = "x = Cast<to=1>(bytes)\n" + HIDDEN + DROPOUT + OUT
    path = write(tmp_path, body, "(uint8[N,4] bytes) => (float[N,3] y)")
    x = np.array([[0, 1, 2, 1]], np.uint8)
    np.testing.assert_allclose(raw(path, x), expected(x), atol=1e-5)
    with pytest.raises(mcdcli.UsageError, match="uint8"):
        raw(path, x / 255)


@pytest.mark.parametrize("declared", ["1", "3", "64", "N"])
def test_a_hard_coded_batch_size_is_freed(declared, tmp_path):
    size = 1 if declared == "N" else declared
    body = HIDDEN + DROPOUT + reshape("d", "e", size, 8) + "y = MatMul(e, w2)"
    path = write(tmp_path, body, f"(float[{declared},4] x) => (float[7,7] y)")
    np.testing.assert_allclose(raw(path), expected(), atol=1e-5)
    assert plan_of(path).most is None


@pytest.mark.parametrize("size", [1, 3])
def test_a_batch_size_that_cannot_be_freed_is_filled_up(size, tmp_path):
    body = HIDDEN + DROPOUT + reshape("d", "e", 8 * size) + reshape("e", "f", -1, 8) + "y = MatMul(f, w2)"
    path = write(tmp_path, body, f"(float[{size},4] x) => (float[{size},3] y)")
    np.testing.assert_allclose(raw(path), expected(), atol=1e-5)
    assert plan_of(path).most == size


def test_a_model_that_mixes_a_batchs_items_scores_each_alone(tmp_path):
    path = write(
        tmp_path, HIDDEN + DROPOUT + "m = ReduceMean<axes=[0]>(d)\n s = Add(d, m)\n y = MatMul(s, w2)"
    )
    np.testing.assert_allclose(raw(path), 2 * expected(), atol=1e-5)


def test_an_input_with_no_batch_axis(tmp_path):
    np.testing.assert_allclose(
        raw(write(tmp_path, signature="(float[4] x) => (float[3] y)")), expected(), atol=1e-5
    )


@pytest.mark.parametrize("batch_last", [False, True])
def test_a_site_whose_batch_axis_is_merged_with_another(batch_last, tmp_path):
    there, back = (
        f"{b} = Transpose<perm=[1,0,2]>({a})\n" if batch_last else f"{b} = Identity({a})\n"
        for a, b in ("bc", "fg")
    )
    body = HIDDEN + reshape("h", "b", -1, 2, 4) + there + reshape("c", "rows", -1, 4)
    body += DROPOUT.replace("(h", "(rows") + reshape("d", "f", *((2, -1, 4) if batch_last else (-1, 2, 4)))
    path = write(tmp_path, body + back + reshape("g", "i", -1, 8) + "y = MatMul(i, w2)")
    np.testing.assert_allclose(raw(path), expected(), atol=1e-5)
    assert plan_of(path).most is None


def test_a_skip_connection_round_a_site(tmp_path):
    path = write(tmp_path, HIDDEN + DROPOUT + "s = Add(d, h)\n y = MatMul(s, w2)")
    np.testing.assert_allclose(raw(path), expected() + np.tanh(X @ W1) @ W2, atol=1e-5)


def test_dropout_on_the_input_and_on_the_output(tmp_path):
    body = constants(p=0.25) + "d = Dropout(x, p)\n h = MatMul(d, w1)\n y = Dropout(h, p)"
    wanted = ((X * kept(4) / 0.75) @ W1) * kept(8, site=1) / 0.75
    np.testing.assert_allclose(raw(write(tmp_path, body)), wanted, atol=1e-5)


def test_a_site_with_rate_zero_takes_no_number(tmp_path):
    body = constants(zero=0) + "o = Dropout(x, zero)\n" + HIDDEN.replace("(x", "(o") + DROPOUT + OUT
    np.testing.assert_allclose(raw(write(tmp_path, body)), expected(), atol=1e-5)


def test_unsorted_nodes_and_weights_listed_as_inputs(tmp_path):
    model = build(signature="(float[N,4] x, float[4,8] w1, float[8,3] w2) => (float[N,3] y)")
    model.graph.node.reverse()
    onnx.save(model, tmp_path / "model.onnx")
    np.testing.assert_allclose(raw(tmp_path / "model.onnx"), expected(), atol=1e-5)


def test_dropout_inside_a_local_function(tmp_path):
    function = f'<domain: "local", opset_import: ["": 17]>\nblock (h) => (d) {{\n{DROPOUT}}}'
    path = write(tmp_path, HIDDEN + "d = local.block(h)\n" + OUT, extra=function)
    np.testing.assert_allclose(raw(path), expected(), atol=1e-5)


def test_a_training_mode_input_is_not_required(tmp_path):
    body = HIDDEN + DROPOUT.replace("(h, p)", "(h, p, training)") + OUT
    path = write(tmp_path, body, "(float[N,4] x, bool training) => (float[N,3] y)")
    np.testing.assert_allclose(raw(path), expected(), atol=1e-5)


def test_external_weights_behind_symlinks(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir(), snapshot.mkdir()
    onnx.save(build(), blobs / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    for name, blob in (("m.onnx", "1a2b"), ("m.data", "3c4d")):
        (snapshot / name).symlink_to((blobs / name).rename(blobs / blob))
    np.testing.assert_allclose(raw(snapshot / "m.onnx"), expected(), atol=1e-5)
    weights = bytearray((blobs / "3c4d").read_bytes())
    weights[:4] = np.float32(9).tobytes()
    (blobs / "3c4d").write_bytes(weights)
    assert not np.allclose(raw(snapshot / "m.onnx"), expected(), atol=1e-2), "the cache must see the weights"
    (blobs / "3c4d").write_bytes(weights[:-4])
    with pytest.raises(mcdcli.McdcliError, match="truncated"):
        raw(snapshot / "m.onnx")
    (blobs / "3c4d").unlink()
    with pytest.raises(mcdcli.McdcliError, match=r"m\.data, which is missing"):
        raw(snapshot / "m.onnx")


def test_training_mode_batch_norm_keeps_its_stored_statistics(tmp_path):
    stored = "".join(
        f"{n} = Constant<value=float[3] {{{v},{v},{v}}}>()\n"
        for n, v in zip("sbmv", (1, 0, 2, 4), strict=True)
    )
    body = HIDDEN + DROPOUT + stored + "z = MatMul(d, w2)\n"
    body += "y, mean, var = BatchNormalization<training_mode=1, epsilon=0.0>(z, s, b, m, v)"
    np.testing.assert_allclose(raw(write(tmp_path, body)), (expected() - 2) / 2, atol=1e-5)


SPELLINGS = {
    "torch": "c = Less(u, q)\n f = Cast<to=1>(c)\n m = Div(f, q)\n d = Mul(h, m)",
    "keras where": "c = GreaterOrEqual(u, p)\n s = Div(h, q)\n d = Where(c, s, zero)",
    "keras cast": "l = Less(u, p)\n c = Not(l)\n f = Cast<to=1>(c)\n s = Div(h, q)\n d = Mul(s, f)",
    "tf2onnx": "c = GreaterOrEqual(u, p)\n s = Div(h, q)\n f = Cast<to=1>(c)\n k = Mul(f, s)\n n = Not(c)\n"
    "g = Cast<to=1>(n)\n o = Mul(g, zero)\n d = Add(k, o)",
    "keras 3": "n = Shape(h)\n i = Cast<to=6>(n)\n v = StatelessRandomUniformV2(i, p, q, zero)\n"
    "c = GreaterOrEqual(v, p)\n s = Div(h, q)\n d = Where(c, s, zero)",
    "tensorflow 1": "v = Add(q, u)\n f = Floor(v)\n s = Div(h, q)\n d = Mul(s, f)",
    "scaled afterwards": "c = Less(u, p)\n s = Where(c, zero, h)\n d = Div(s, q)",
    "bernoulli": "n = Shape(h)\n e = Expand(q, n)\n f = Bernoulli(e)\n m = Div(f, q)\n d = Mul(m, h)",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("override", [None, 0.5])
def test_masks_spelled_out_as_random_operators(spelling, override, tmp_path):
    body = HIDDEN + constants(p=0.25, q=0.75, zero=0) + "u = RandomUniformLike(h)\n" + SPELLINGS[spelling]
    found = raw(write(tmp_path, body + "\n" + OUT), dropout=override)
    np.testing.assert_allclose(found, expected(rate=override or 0.25), atol=1e-5)


def test_spelled_out_alpha_dropout(tmp_path):
    scale, kept_shift, dropped_shift = alpha_terms(0.25)
    body = HIDDEN + constants(q=0.75, s=scale, gap=kept_shift - dropped_shift, low=dropped_shift)
    body += (
        "u = RandomUniformLike(h)\n c = Less(u, q)\n f = Cast<to=1>(c)\n m = Mul(f, s)\n g = Mul(f, gap)\n"
    )
    body += "shift = Add(g, low)\n t = Mul(h, m)\n d = Add(t, shift)\n" + OUT
    wanted = np.where(kept(), scale * np.tanh(X @ W1) + kept_shift, dropped_shift) @ W2
    np.testing.assert_allclose(raw(write(tmp_path, body)), wanted, atol=1e-5)


@pytest.mark.parametrize(
    "noise",
    [
        "n = RandomNormalLike(d)\n e = Add(d, n)",
        "n = RandomUniformLike(d)\n e = Mul(d, n)",
        "n = RandomUniformLike(d)\n c = Less(n, p)\n f = Cast<to=1>(c)\n e = Add(d, f)",
    ],
)
def test_noise_that_is_no_dropout_is_refused_by_name(noise, tmp_path):
    with pytest.raises(mcdcli.McdcliError, match=r"random numbers of its own at .*\(Random"):
        raw(write(tmp_path, HIDDEN + DROPOUT + noise + "\n y = MatMul(e, w2)"))


def test_dropout_that_cannot_be_made_live_is_named(tmp_path):
    branch = "t () => (float[N,3] r) { on = Constant<value=bool {1}>()\n r = Dropout(z, p, on) }"
    body = HIDDEN + DROPOUT + "z = MatMul(d, w2)\n yes = Constant<value=bool {1}>()\n"
    body += f"y = If<then_branch={branch}, else_branch=e () => (float[N,3] k) {{ k = Identity(z) }}>(yes)"
    path = write(tmp_path, body)
    (words,) = mcdcli.inspect(path)["inactive_dropout"]
    assert "inside an If" in words
    np.testing.assert_allclose(raw(path), expected(), atol=1e-5)


@pytest.mark.parametrize(
    "body",
    [
        HIDDEN + "y = MatMul(h, w2)",
        HIDDEN + DROPOUT + "y = MatMul(h, w2)",
        HIDDEN + DROPOUT + "n = Shape(d)\n e = Reshape(h, n)\n y = MatMul(e, w2)",
    ],
)
def test_no_site_that_reaches_the_output_is_refused(body, tmp_path):
    with pytest.raises(mcdcli.McdcliError, match="no dropout"):
        mcdcli.Scorer(write(tmp_path, body))


@pytest.mark.parametrize(
    ("ending", "outputs"),
    [
        ("y = Identity(z)", "float y"),
        ("s = Softmax(z)\n y = Identity(s)", "float y"),
        ("s = Softmax(z)\n" + reshape("s", "y", -1, 3, 1, 1), "float y"),
        ("y = LogSoftmax(z)", "float y"),
        (
            "e = Exp(z)\n one = Constant<value=int64[1] {1}>()\n t = ReduceSum(e, one)\n y = Div(e, t)",
            "float y",
        ),
        ("y = Softmax(z)", "float z, float y"),
        ("y = Identity(z)", "float h, float y"),
        ("label = ArgMax<axis=1>(z)\n y = Softmax(z)", "int64 label, float y"),
    ],
)
def test_nothing_is_squashed_twice_and_the_scores_are_found(ending, outputs, tmp_path):
    signature = f"(float[N,4] x) => ({outputs.replace('float', 'float[N,K]').replace('int64', 'int64[N,1]')})"
    path = write(tmp_path, HIDDEN + DROPOUT + "z = MatMul(d, w2)\n" + ending, signature)
    np.testing.assert_allclose(
        mcdcli.Scorer(path, task="multiclass").sample(X), softmax(expected()), atol=1e-5
    )


def test_two_candidate_outputs_need_a_name(tmp_path):
    body = HIDDEN + DROPOUT + "left = MatMul(d, w2)\n n = Neg(d)\n right = MatMul(n, w2)"
    path = write(tmp_path, body, "(float[N,4] x) => (float[N,3] left, float[N,3] right)")
    with pytest.raises(mcdcli.UsageError, match=r"left, right.*--output-name"):
        raw(path)
    np.testing.assert_allclose(raw(path, output_name="right"), -expected(), atol=1e-5)


@pytest.mark.parametrize(
    ("body", "signature", "words"),
    [
        (
            HIDDEN + DROPOUT + "z = MatMul(d, w2)\n y = Add(z, age)",
            "(float[N,4] x, float age) => (float[N,3] y)",
            "age is one number for a whole batch",
        ),
        (
            HIDDEN + DROPOUT + "z = MatMul(d, w2)\n y = local.Magic(z)",
            "(float[N,4] x) => (float[N,3] y)",
            "local:Magic",
        ),
        (HIDDEN + DROPOUT + "z = MatMul(d, w2)\n y = Magic(z)", "(float[N,4] x) => (float[N,3] y)", "Magic"),
        (
            HIDDEN + DROPOUT + OUT + "boxes = Neg(x)",
            "(float[N,4] x) => (float[N,3] y, float[N,4] boxes)",
            "detector",
        ),
        (HIDDEN + DROPOUT + "y = ArgMax<axis=1>(d)", "(float[N,4] x) => (int64[N,1] y)", "only labels"),
    ],
)
def test_what_cannot_work_is_refused(body, signature, words, tmp_path):
    with pytest.raises(mcdcli.McdcliError, match=words) as refusal:
        mcdcli.Scorer(write(tmp_path, body, signature))
    assert refusal.value.exit_status == 1


@pytest.mark.parametrize("style", ["dynamic", "QDQ", "QOperator"])
def test_quantised_graphs_take_inserted_dropout(style, tmp_path):
    from onnxruntime import quantization

    source, path = write(tmp_path, HIDDEN + "y = MatMul(h, w2)"), tmp_path / "small.onnx"
    if style == "dynamic":
        quantization.quantize_dynamic(source, path, reduce_range=True)
    else:
        feeds = iter([{"x": X}])
        reader = type(
            "Reader", (quantization.CalibrationDataReader,), {"get_next": lambda _: next(feeds, None)}
        )
        quantization.quantize_static(
            source, path, reader(), getattr(quantization.QuantFormat, style), reduce_range=True
        )
    found = raw(path, dropout=0.05)
    assert np.abs(found - expected(rate=0.05)).mean() < 0.08 < np.abs(found - np.tanh(X @ W1) @ W2).mean()
    np.testing.assert_allclose(raw(path, X[:1], dropout=0.05), found[:, :1], atol=1e-5)


@pytest.mark.parametrize("sites", [1, 2])
def test_a_small_head_is_stacked_with_its_last_mask_in_the_weights(sites, tmp_path):
    """The slower head would pass every other test, since a stacked one that fails its check is dropped."""
    body = HIDDEN + DROPOUT + ("t = Tanh(d)\n e = Dropout(t, p)\n y = MatMul(e, w2)" if sites == 2 else OUT)
    scorer = mcdcli.Scorer(write(tmp_path, body), task="regression")
    hidden = np.tanh(X @ W1) * kept() / 0.75
    wanted = (np.tanh(hidden) * kept(site=1) / 0.75 if sites == 2 else hidden) @ W2
    np.testing.assert_allclose(scorer.sample(X), wanted, atol=1e-5)
    assert scorer._pipeline.model.bind(((4,),)).members[0].program._stacked
