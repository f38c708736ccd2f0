"""Random graphs of one node, over each operator's attributes, shapes, types and opsets."""

import math
import random

import numpy as np
import onnx
from onnx import helper, numpy_helper

TYPES = ["float32"] * 8 + ["float64", "int64", "int64", "int32", "int16", "int8", "uint8", "bool"]
EXTREMES = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1e30, -1e30, 1e-30, 100, -100, 0.5, 2.5]
ENDS = [2**63 - 1, -(2**63), 1 - 2**63, 2**31 - 1, -(2**31)]
MAKERS = {}


def makes(names):
    return lambda maker: MAKERS.update(dict.fromkeys(names.split(), maker)) or maker


class Node(random.Random):
    """Draws a node. Its makers return the inputs: an array is stored in the file, and a name is fed."""

    def __init__(self, op, seed, extreme=False):
        super().__init__(f"{op} {seed}")
        self.op, self.extreme, self.values = op, extreme, np.random.default_rng(seed)
        self.domain, _, self.name = op.rpartition(".")
        first = next(each for each in range(7, 30) if onnx.defs.has(self.name, each, self.domain))
        self.opset = self.choice(
            [each for each in (7, 9, 10, 11, 13, 17, 18, 19, 21, 23, 24) if each >= first]
        )
        self.opset = {"Upsample": 9, "GroupNormalization": 21}.get(op, self.opset)
        self.schema = onnx.defs.get_schema(self.name, self.opset, self.domain)
        taken = self.schema.inputs[op == "Where"].types
        self.dtype = self.choice([each for each in TYPES if _spelled(each) in taken])
        self.fed, self.attributes, self.outputs = {}, {}, 1
        self.inputs = MAKERS[op](self)

    def model(self):
        names = [
            "" if each is None else each if isinstance(each, str) else f"stored{at}"
            for at, each in enumerate(self.inputs)
        ]
        while not names[-1]:
            names.pop()
        outputs = [f"y{at}" for at in range(self.outputs)]
        graph = helper.make_graph(
            [helper.make_node(self.name, names, outputs, domain=self.domain, **self.attributes)],
            "graph",
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim)
                for name, x in self.fed.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            [
                numpy_helper.from_array(each, name)
                for name, each in zip(names, self.inputs, strict=False)
                if isinstance(each, np.ndarray)
            ],
        )
        return helper.make_model(
            graph,
            ir_version=10,
            opset_imports=[helper.make_opsetid("", self.opset), helper.make_opsetid("ai.onnx.ml", 1)],
        )

    def __str__(self):
        inputs = [self.fed[each] if isinstance(each, str) else each for each in self.inputs]
        shown = [each if each is None else each.tolist() if each.size < 9 else each.shape for each in inputs]
        return f"{self.op}-{self.opset} of {self.dtype} {self.attributes} {shown}"

    def ints(self, low, high, count):
        return [self.randint(low, high) for _ in range(count)]

    def shape(self, least=1, most=4):
        return self.ints(1, 5, self.randint(least, most))

    def broadcast(self, shape):
        return [self.choice([1, size, size]) for size in shape[self.randint(0, len(shape)) :]]

    def axis(self, rank):
        return self.randrange(-rank * (self.opset >= 11), rank)

    def axes(self, rank):
        picked = self.sample(range(rank), self.randint(1, rank))
        return [each - rank * self.randint(0, self.opset >= 11) for each in picked]

    def array(self, shape, dtype=None):
        dtype = np.dtype(dtype or self.dtype)
        if dtype.kind == "f":
            return self.values.normal(0, 2, shape).astype(dtype)
        return self.values.integers(-5 * (dtype.kind == "i"), 2 if dtype.kind == "b" else 6, shape).astype(
            dtype
        )

    def feed(self, values):
        name = f"x{len(self.fed)}"
        self.fed[name] = np.asarray(values)
        return name

    def x(self, shape, dtype=None):
        values = self.array(shape, dtype)
        for _ in range(self.randint(1, 3) * (self.extreme and values.dtype.kind == "f" and values.size > 0)):
            values.flat[self.randrange(values.size)] = self.choice(EXTREMES)
        return self.feed(values)

    def maybe(self, value):
        return self.choice([None, value, value])

    def may_set(self, **choices):
        """Set some of the attributes that this opset has."""
        for name, values in choices.items():
            if name in self.schema.attributes and self.random() < 0.7:
                self.attributes[name] = self.choice(values)

    def given(self, name, value, dtype="int64"):
        """Pass a value as an attribute where this opset has one, and otherwise as an input."""
        if value is not None and name not in self.schema.attributes:
            return np.array(value, dtype)
        if value is not None:
            self.attributes[name] = value
        return None


def _spelled(dtype):
    return f"tensor({ {'float32': 'float', 'float64': 'double'}.get(dtype, dtype) })"


@makes(
    "Abs Ceil Celu Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Mish"
)
@makes("Neg Not Reciprocal Relu Round Selu Sigmoid Sign Sin Softplus Softsign Sqrt Swish Tanh Size Shape")
def _unary(n):
    n.may_set(alpha=[0.3, 1.0, 2.0], beta=[0.1], gamma=[2.0], approximate=["tanh", "none"])
    n.may_set(detect_negative=[0, 1], detect_positive=[0, 1], start=range(-5, 5), end=range(-5, 5))
    return [n.x(n.shape(0))]


@makes("Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Mod Mul Or Pow PRelu Sub Xor")
def _binary(n):
    n.given("fmod", int("float" in n.dtype or n.random() < 0.5))
    shape = n.shape(0)
    dtype = n.choice([None, "float32", "int64"]) if n.op == "Pow" and n.opset > 11 else None
    first, second = n.x(shape), n.x(n.broadcast(shape), dtype)
    if n.op == "Pow":  # 0 to a power below 0 is no integer
        exponent = n.choice(
            [n.fed[second], np.array(n.choice([2, 3, 0.5, -0.5, -1, 0]), n.fed[second].dtype)]
        )
        return [first, exponent if "float" in n.dtype else np.array(abs(exponent))]
    return [first, n.choice([second, n.fed[second]])]


@makes("Max Mean Min Sum")
def _several(n):
    shape = n.shape(0)
    return [n.x(n.broadcast(shape) if n.opset > 7 else shape) for _ in range(n.randint(1, 3))]


@makes("Where")
def _where(n):
    shape = n.shape(0)
    return [n.x(n.broadcast(shape), dtype) for dtype in ("bool", None, None)]


@makes("Clip")
def _clip(n):
    limits = [n.maybe(float(n.randint(0, 3))) for _ in "ab"]
    return [n.x(n.shape(0)), n.given("min", limits[0], n.dtype), n.given("max", limits[1], n.dtype)]


@makes("Cast CastLike")
def _cast(n):
    dtype = n.choice(TYPES[7:])
    n.given("to", helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    return [n.x(n.shape(0)), n.array([1], dtype) if n.op == "CastLike" else None]


@makes("Gemm")
def _gemm(n):
    n.may_set(alpha=[0.5, 1.0, 0.0], beta=[0.0, 1.0, 2.0], transA=[0, 1], transB=[0, 1])
    rows, inner, columns = n.ints(1, 5, 3)
    first, second = (-1 if n.attributes.get(each) else 1 for each in ("transA", "transB"))
    return [
        n.x([rows, inner][::first]),
        n.x([inner, columns][::second]),
        n.maybe(n.array(n.broadcast([rows, columns]))),
    ]


@makes("MatMul")
def _matmul(n):
    batch, (rows, inner, columns) = n.shape(0, 2), n.ints(1, 5, 3)
    shapes = [*n.broadcast(batch), rows, inner], [*n.broadcast(batch), inner, columns]
    return [n.x([inner] if n.random() < 0.15 else shape) for shape in shapes]


@makes("Einsum")
def _einsum(n):
    equation = n.choice(["ij,jk->ik", "bij, bkj -> bik", "ij,kj", "ii->i", "ij->", "bi,i,bi->b", "i,j->ji"])
    n.given("equation", equation)
    sizes = dict(zip("ijkbBa", n.ints(1, 4, 6), strict=True))
    return [n.x([sizes[each] for each in term.strip()]) for term in equation.split("->")[0].split(",")]


@makes("BatchNormalization GroupNormalization InstanceNormalization")
def _channel_norm(n):
    n.may_set(epsilon=[1e-3, 1e-5])
    groups = n.randint(1, 3)
    channels = groups * n.randint(1, 2)
    n.given("num_groups", groups)
    stored = [np.abs(n.array([channels])) for _ in range(4 if n.op == "BatchNormalization" else 2)]
    return [n.x([n.randint(1, 3), channels, *n.shape(n.op != "BatchNormalization", 3)]), *stored]


@makes("LayerNormalization RMSNormalization")
def _layer_norm(n):
    shape = n.shape()
    n.may_set(epsilon=[1e-3, 1e-5], axis=[n.axis(len(shape))])
    last = shape[n.attributes.get("axis", -1) :]
    last = n.choice([last, last, last, n.broadcast(shape)])
    return [n.x(shape), n.array(last), n.maybe(n.array(last)) if n.op == "LayerNormalization" else None]


@makes("LRN")
def _lrn(n):
    n.given("size", n.randint(1, 5))
    n.may_set(alpha=[0.1], beta=[0.5], bias=[2.0])
    return [n.x(n.shape(4, 4))]


@makes("ArgMax ArgMin Flatten LogSoftmax LpNormalization Softmax")
def _along_an_axis(n):
    shape = n.shape(2)
    n.may_set(axis=[n.axis(len(shape))], keepdims=[0, 1], select_last_index=[0, 1], p=[1, 2])
    return [n.x(shape)]


@makes(
    "ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare"
)
def _reduction(n):
    shape = n.shape()
    shape[-1] *= n.random() > 0.05
    n.may_set(keepdims=[0, 1], noop_with_empty_axes=[0, 1])
    return [n.x(shape), n.given("axes", n.maybe(n.axes(len(shape))))]


@makes("CumSum")
def _cumsum(n):
    shape = n.shape()
    n.may_set(exclusive=[0, 1], reverse=[0, 1])
    return [n.x(shape), np.array(n.axis(len(shape))).reshape(n.choice([(), (1,)]))]


@makes("GlobalAveragePool GlobalMaxPool")
def _global_pool(n):
    return [n.x(n.shape(3, 5))]


@makes("AveragePool Conv ConvTranspose MaxPool")
def _window(n):
    rank, group = n.choice([1, 1, 2, 2, 3]), n.randint(1, 2)
    kernel, sizes, channels = n.ints(1, 4, rank), n.ints(1, 9, rank), group * n.choice([1, 2, 8])
    strides, pads = n.ints(1, 3, rank), [n.randrange(size + ("Conv" in n.op)) for size in kernel * 2]
    n.may_set(
        strides=[strides],
        dilations=[n.ints(1, 3, rank), [1] * rank],
        ceil_mode=[0, 1],
        count_include_pad=[0, 1],
    )
    if n.random() < 0.5:
        n.may_set(auto_pad=["SAME_UPPER", "SAME_LOWER", "VALID"])
    else:
        n.may_set(pads=[pads, pads[:rank] * 2])
    n.given("kernel_shape", kernel)
    x = n.x([n.randint(1, 2), channels, *sizes])
    if "Pool" in n.op:
        return [x]
    n.given("group", group)
    if n.op == "Conv" and "auto_pad" in n.attributes:  # ONNX Runtime takes only one of the two
        n.attributes.pop("dilations", None)
    if n.op == "Conv":
        return [x, n.array([2 * group, channels // group, *kernel]) / 4, n.maybe(n.array([2 * group]))]
    strides = n.attributes.get("strides", [1] * rank)
    n.may_set(output_padding=[[n.randrange(step) for step in strides]])
    if n.random() < 0.3:
        n.given(
            "output_shape",
            [size * step + n.randint(-1, 2) for size, step in zip(sizes, strides, strict=True)],
        )
    return [x, n.array([channels, 2, *kernel]) / 4, n.maybe(n.array([2 * group]))]


@makes("Resize Upsample")
def _resize(n):
    sizes = n.ints(1, n.choice([6, 30]), n.choice([1, 2, 2, 2, 3]))
    ways = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
    ways += ["tf_half_pixel_for_nn"] * (n.opset < 13)
    modes = ["nearest", "linear", "cubic"][: 2 + (len(sizes) == 2 and n.opset >= 11)]
    n.may_set(mode=modes, coordinate_transformation_mode=ways)
    n.may_set(nearest_mode=["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
    if n.attributes.get("mode") == "cubic":
        n.may_set(cubic_coeff_a=[-0.5, -0.75], exclude_outside=[0, 1])
    scales = [1, 1, *(n.choice([1, 2, 2, 3, 4, 0.5, 1.5, 0.6, 1.1, 1 / 3, 0.7, 2.3]) for _ in sizes)]
    new, x = [1, 2, *n.ints(1, 40, len(sizes))], n.x([1, 2, *sizes])
    if n.opset < 11:
        return [x, np.array(scales, "float32")]
    n.may_set(axes=[list(range(2, len(new))), list(range(-len(sizes), 0))[::-1]])
    first, empty = 2 * ("axes" in n.attributes), np.zeros(0, "float32")
    return n.choice(
        [[x, empty, np.array(scales[first:], "float32")], [x, empty, empty, np.array(new[first:])]]
    )


@makes("GRU LSTM RNN")
def _recurrent(n):
    n.dtype = "float32"
    (steps, batch, width, size), gates = n.ints(1, 4, 4), {"RNN": 1, "GRU": 3, "LSTM": 4}[n.op]
    n.given("hidden_size", size)
    n.may_set(direction=["forward", "reverse", "bidirectional"], linear_before_reset=[0, 1])
    ways, n.outputs = 1 + (n.attributes.get("direction") == "bidirectional"), 2 + (n.op == "LSTM")
    if n.op == "RNN":
        n.may_set(activations=[["Relu"] * ways, ["Tanh"] * ways])
    weights = [n.array([ways, gates * size, each]) / 4 for each in (width, size)]
    lengths = n.maybe(n.feed(np.array(n.ints(0, steps + (n.random() < 0.1), batch), "int32")))
    states = [n.maybe(n.array([ways, batch, size])) for _ in range(n.outputs - 1)]
    return [
        n.x([steps, batch, width]),
        *weights,
        n.maybe(n.array([ways, 2 * gates * size])),
        lengths,
        *states,
    ]


def _indices(n, shape, size):
    return n.values.integers(-size, size + (n.random() < 0.1), shape)


@makes("Gather GatherElements")
def _gather(n):
    shape = n.shape()
    n.given("axis", axis := n.axis(len(shape)))
    picks = n.shape(0, 2) if n.op == "Gather" else [n.randint(1, size) for size in shape]
    return [n.x(shape), n.feed(_indices(n, picks, shape[axis]).astype(n.choice(["int32", "int64"])))]


@makes("GatherND")
def _gather_nd(n):
    shape = n.shape()
    n.may_set(batch_dims=range(len(shape)))
    first, picks = n.attributes.get("batch_dims", 0), n.shape(0, 2)
    sizes = shape[first : n.randint(first + 1, len(shape))]
    return [n.x(shape), n.feed(np.stack([_indices(n, shape[:first] + picks, size) for size in sizes], -1))]


@makes("ScatterND")
def _scatter_nd(n):
    shape = n.shape()
    n.may_set(reduction=["none", "add"])
    depth, picks = n.randint(1, len(shape)), n.shape(0, 2)
    indices = np.stack([_indices(n, picks, size) for size in shape[:depth]], -1)
    return [n.x(shape), n.feed(indices), n.x(picks + shape[depth:])]


@makes("ScatterElements")
def _scatter_elements(n):
    table, indices = _gather(n)
    n.may_set(reduction=["none", "add"])
    return [table, indices, n.x(n.fed[indices].shape)]


@makes("TopK")
def _top_k(n):
    shape = n.shape()
    n.may_set(axis=[n.axis(len(shape))], largest=[0, 1])
    n.outputs, count = 2, n.randint(1, 3)
    return [n.x(shape), n.given("k", count if n.opset < 10 else [count])]


@makes("ai.onnx.ml.Imputer ai.onnx.ml.Scaler")
def _columns(n):
    shape, n.dtype = n.shape(1, 2), "float32" if n.name == "Imputer" else n.dtype
    count = n.choice([1, shape[-1]])
    for name in n.schema.attributes.keys() & {"imputed_value_floats", "offset", "scale"}:
        n.given(name, [0.5 + at for at in range(count)])
    n.may_set(replaced_value_float=[math.nan, 0.0, 100.0])
    return [n.x(shape)]


@makes("Concat")
def _concat(n):
    shape = n.shape()
    n.given("axis", axis := n.axis(len(shape)))
    axis %= len(shape)
    return [n.x([*shape[:axis], size, *shape[axis + 1 :]]) for size in n.ints(0, 3, n.randint(1, 3))]


@makes("ConstantOfShape")
def _constant_of_shape(n):
    n.may_set(value=[numpy_helper.from_array(n.array([1], n.choice(TYPES)))])
    return [np.array(n.ints(0, 3, n.randint(0, 3)), "int64")]


@makes("Range")
def _range(n):
    start, delta = n.choice([0, 1, -2, 0.3]), n.choice([1, 2, -1, 1.1, 1.7])
    limit = start + delta * n.randint(-1, 30) + n.choice([0, 0, 0.5])
    return [np.array(each).astype(n.dtype) for each in (start, limit, delta)]


@makes("DepthToSpace SpaceToDepth")
def _blocks(n):
    n.given("blocksize", block := n.randint(1, 3))
    n.may_set(mode=["DCR", "CRD"])
    factors = [1, block**2, 1, 1] if n.op == "DepthToSpace" else [1, 1, block, block]
    return [n.x([factor * n.randint(1, 3) for factor in factors])]


@makes("Expand Tile")
def _repeat(n):
    shape = n.shape()
    if n.op == "Tile":
        return [n.x(shape), np.array(n.ints(0, 3, len(shape)))]
    return [n.x(n.broadcast(shape)), np.array(n.broadcast(shape), "int64")]


@makes("Pad")
def _pad(n):
    shape = n.shape()
    n.may_set(mode=["constant", "edge", "reflect", "wrap"][: 3 + (n.opset >= 19)])
    axes = n.maybe(n.axes(len(shape))) if n.opset >= 18 else None
    pads = n.ints(n.choice([0, 0, -2]), n.randint(1, 4), 2 * len(axes or shape))
    return [n.x(shape), n.given("pads", pads), n.given("value", n.maybe(2.0), n.dtype), n.given("axes", axes)]


@makes("Reshape")
def _reshape(n):
    shape = n.shape(0)
    new = n.choice([shape[:], n.sample(shape, len(shape)), [1, *shape]])
    for special in (0, -1) if new else ():
        at = n.randrange(len(new))
        new[at] = n.choice([special, new[at]])
    return [n.x(shape), np.array(new, "int64")]


@makes("Slice")
def _slice(n):
    shape = n.shape()
    axes = n.maybe(n.axes(len(shape)))
    count = len(axes or shape)
    starts, ends = ([n.choice([n.choice(ENDS), *n.ints(-7, 7, 2)]) for _ in range(count)] for _ in "ab")
    steps = n.maybe([n.choice([1, 2, 9, -1, -1, -2]) for _ in range(count)]) if n.opset >= 10 else None
    return [n.x(shape), *map(n.given, ("starts", "ends", "axes", "steps"), (starts, ends, axes, steps))]


@makes("Split")
def _split(n):
    shape, n.outputs = n.shape(), n.randint(1, 4)
    n.given("axis", axis := n.axis(len(shape)))
    parts = n.maybe(n.ints(0, 3, n.outputs))
    shape[axis] = sum(parts) if parts else n.randint(1, 9)
    n.given("num_outputs", None if parts else n.outputs)
    return [n.x(shape), n.given("split", parts)]


@makes("Squeeze Unsqueeze")
def _squeeze(n):
    shape = [n.choice([1, 1, 1, 3]) for _ in n.shape()]
    axes = n.maybe(n.axes(len(shape))) if n.op == "Squeeze" else n.axes(len(shape) + 1)
    return [n.x(shape if n.op == "Squeeze" else [*shape, 2][len(axes) :]), n.given("axes", axes)]


@makes("Transpose")
def _transpose(n):
    shape = n.shape()
    n.may_set(perm=[n.sample(range(len(shape)), len(shape))])
    return [n.x(shape)]


@makes("Trilu")
def _trilu(n):
    n.may_set(upper=[0, 1])
    return [n.x(n.shape(2)), n.maybe(np.array(n.randint(-5, 5)).reshape(n.choice([(), (1,)])))]
