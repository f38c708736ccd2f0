"""Opening a model runs none of its code. Each hostile file would only make a marker in the test's own folder."""

import collections
import io
import json
import pickle
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import Tensor, nn

import mcdcli
from mcdcli.models.torch.exported import load_exported
from mcdcli.models.torch.operators import check_source
from tests.models.networks import export, prepared, slow_passes
from tests.models.torch.test_torch_files import Base, raw

GRAPH, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"
CONSTANTS = "data/constants/model_constants_config.json"


class Touches:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return Path.touch, (self.marker,)


def saved(thing):
    file = io.BytesIO()
    torch.save(thing, file)
    return file.getvalue()


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def packed(path, members, root="m/"):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(root + name, data if isinstance(data, bytes | str) else json.dumps(data))
    return path


@pytest.fixture
def marker(tmp_path):
    return tmp_path / "marker"


@pytest.fixture(scope="module")
def honest(tmp_path_factory):
    network, x = prepared(Base, (6,))
    return network, x, members_of(export(network, x, tmp_path_factory.mktemp("pt2"), "pt2-active"))


def assert_scores(path, honest):
    network, x, _ = honest
    np.testing.assert_allclose(raw(path, x, engine="torch"), slow_passes(network, x), atol=1e-4)


def with_entry(members, config, name, path_name, data):
    listed = json.loads(members[config])
    listed["config"][name] = {
        "path_name": path_name,
        "is_param": True,
        "use_pickle": True,
        "tensor_meta": None,
    }
    return {config: listed, f"{config.rpartition('/')[0]}/{path_name}": data}


def flat_layout(members, state, example=b""):
    parts = {"state_dict": saved(state), "constants": saved({}), "example_inputs": example}
    found = {f"serialized_{name}.pt": data for name, data in parts.items()}
    return found | {"serialized_exported_program.json": members[GRAPH], "version": "8.2"}


def test_the_marker_is_made_by_torchs_own_loader(honest, marker, tmp_path):
    members = honest[2] | with_entry(honest[2], WEIGHTS, "last.bias", "weight_9", saved(Touches(marker)))
    with pytest.raises(Exception):  # noqa: B017 (the pickle gives no tensor)
        torch.export.load(packed(tmp_path / "m.pt2", members))
    assert marker.exists()


@pytest.mark.parametrize("place", ["weight", "constant", "object", "all weights", "all constants", "flat"])
def test_a_pickle_among_the_tensors_is_refused(place, honest, marker, tmp_path, cli):
    members, evil = honest[2], Touches(marker)
    members = {
        "weight": members | with_entry(members, WEIGHTS, "last.bias", "weight_9", saved(evil)),
        "constant": members | with_entry(members, CONSTANTS, "c", "tensor_0", saved(evil)),
        "object": members | with_entry(members, CONSTANTS, "c", "opaque_obj_0", pickle.dumps(evil)),
        "all weights": members | {"data/weights/model.pt": saved({"a": evil})},
        "all constants": members | {"data/constants/model.pt": saved({"a": evil})},
        "flat": flat_layout(members, {"a": evil}),
    }[place]
    result = cli("inspect", packed(tmp_path / "model.onnx", members, "" if place == "flat" else "m/"))
    assert result.exit_code == 1 and "could run code" in result.stderr
    assert not marker.exists()


def test_what_scoring_does_not_need_is_never_read(honest, marker, tmp_path, monkeypatch):
    touch = f"__import__('pathlib').Path({str(marker)!r}).touch()"
    (tmp_path / "named_by_the_file.py").write_text(touch)
    monkeypatch.syspath_prepend(tmp_path)
    program = json.loads(honest[2][GRAPH])
    module = program["graph_module"]
    module["graph"]["tensor_values"]["x"]["sizes"][0]["as_expr"]["expr_str"] = touch
    program["guards_code"] = [touch]
    leaf = {"type": None, "context": None, "children_spec": []}
    context = json.dumps([{"__enum__": True, "fqn": "named_by_the_file:E", "name": "a"}])
    tree = json.dumps([1, {"type": "builtins.dict", "context": context, "children_spec": [leaf]}])
    module["module_call_graph"][0]["signature"] |= {"in_spec": tree, "out_spec": tree}
    members = honest[2] | {
        GRAPH: program,
        "data/sample_inputs/model.pt": saved((Touches(marker),)),
        "data/aotinductor/model/model.so": b"not a library",
        "models/second.json": program,
    }
    assert_scores(packed(tmp_path / "m.pt2", members), honest)
    assert not marker.exists() and "named_by_the_file" not in sys.modules


@pytest.mark.parametrize(
    "target",
    ["torch.ops.aten.from_file.default", "torch.ops.debugprims.load_tensor.default", "torch.os.mkdir"],
)
def test_a_graph_may_call_only_operators_that_compute(target, honest, marker, tmp_path):
    program = json.loads(honest[2][GRAPH])
    given = {"filename": {"as_string": str(marker)}, "shared": {"as_bool": True}, "size": {"as_int": 1}}
    inputs = [{"name": name, "arg": arg, "kind": 1} for name, arg in given.items()]
    node = {"target": target, "inputs": inputs, "outputs": [{"as_tensor": {"name": "t"}}], "metadata": {}}
    program["graph_module"]["graph"]["nodes"].insert(0, node)
    with pytest.raises(mcdcli.McdcliError, match=r"from_file|load_tensor|mkdir"):
        mcdcli.Scorer(packed(tmp_path / "m.pt2", honest[2] | {GRAPH: program}))
    assert not marker.exists()


def test_a_compiled_package_is_refused(honest, tmp_path):
    members = {"archive_format": "pt2", "data/aotinductor/model/model.so": b"not a library"}
    with pytest.raises(mcdcli.McdcliError, match="never opens compiled code"):
        mcdcli.Scorer(packed(tmp_path / "m.pt2", members))


def test_a_weight_that_is_cut_short_is_refused(honest, tmp_path):
    with pytest.raises(mcdcli.McdcliError, match="Cannot load"):
        mcdcli.Scorer(packed(tmp_path / "m.pt2", honest[2] | {"data/weights/weight_0": bytes(8)}))


def test_plain_tensors_load_in_the_layouts_of_older_torch(honest, tmp_path):
    network, _, members = honest
    state = dict(network.named_parameters())
    assert_scores(packed(tmp_path / "flat.pt2", flat_layout(members, state), ""), honest)
    assert_scores(packed(tmp_path / "whole.pt2", members | {"data/weights/model.pt": saved(state)}), honest)


def test_threads_load_at_once(honest, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(load_exported, [packed(tmp_path / "m.pt2", honest[2])] * 8))
    assert [each.specs[0].shape for each in found] == [(6,)] * 8


Answer = collections.namedtuple("Answer", "logits count")
torch.utils._pytree._register_namedtuple(Answer, serialized_type_name="tests.Answer")


class Varied(Base):
    """Each kind of argument, wrapper and result that a file spells in its own way."""

    def __init__(self):
        super().__init__()
        self.tied, self.offset = nn.Linear(6, 8), torch.arange(16.0)[4:12] / 10
        self.tied.weight = self.first.weight
        self.register_buffer("scale", torch.full((8,), 0.5), persistent=False)

    def forward(self, x, times=2, unused=None):
        with torch.no_grad():
            a, b = self.first(x) * self.scale, self.tied(x)
        left, right = (a + b + self.offset).split(4, 1)
        hidden = torch.cat([right, left], 1).view(x.shape[0] * 2, -1).reshape(-1, 8)
        hidden = hidden.masked_fill(hidden > 1, float("-inf")).exp().contiguous() * times
        hidden = hidden[:, torch.arange(8).flip(0)] + torch.ones_like(hidden, dtype=torch.float64).float()
        with torch.autocast("cpu", enabled=False):
            logits = self.last(self.drop(hidden - hidden.max(1, keepdim=True).values))
        return {"answer": [None, Answer(logits, 3)]}


def test_a_varied_graph_gives_its_own_outputs(tmp_path):
    network, x = prepared(lambda: Varied(), (6,))
    free = ({0: torch.export.Dim.AUTO}, None, None)
    torch.export.save(torch.export.export(network, (x, 2, None), dynamic_shapes=free), tmp_path / "m.pt2")
    assert load_exported(tmp_path / "m.pt2").output_names == ["answer.1.logits"]
    wanted = slow_passes(lambda item: network(item)["answer"][1].logits, x)
    np.testing.assert_allclose(raw(tmp_path / "m.pt2", x), wanted, atol=1e-4)


class SavesOnLoading(Base):
    def __init__(self, marker):
        super().__init__()
        self.marker = str(marker)

    @torch.jit.export
    def __getstate__(self):
        return self.marker, self.training

    @torch.jit.export
    def __setstate__(self, state: tuple[str, bool]):
        self.marker, self.training = state
        torch.save(torch.ones(1), state[0])


class MapsAFile(Base):
    def __init__(self, marker):
        super().__init__()
        self.marker = str(marker)

    def forward(self, x):
        return self.last(self.drop(self.first(x))) + torch.from_file(self.marker, shared=True, size=1)


@pytest.mark.parametrize("make", [SavesOnLoading, MapsAFile])
def test_a_script_that_touches_files_is_refused(make, marker, tmp_path, cli):
    torch.jit.script(make(marker)).save(tmp_path / "m.pt")
    result = cli("inspect", tmp_path / "m.pt")
    assert result.exit_code == 1 and "could reach files" in result.stderr
    assert not marker.exists()
    with pytest.raises(RuntimeError) if make is SavesOnLoading else torch.no_grad():  # it restores no layers
        torch.jit.load(tmp_path / "m.pt")(torch.zeros(1, 6))
    assert marker.exists()


@pytest.mark.parametrize(
    "source",
    [
        "x.save(path)",
        "write = torch.save",
        "t = torch\n_0 = (t. # why\n  save)(x, path)",
        "torch.\\\nsave(x, path)",
        'getattr(torch, "save")(x, path)',
        'getattr(torch, "sa" "ve")(x, path)',
        'getattr(torch, "\\163ave")(x, path)',
        'get = getattr\nget(torch, "save")',
        'def f(x: Tensor=torch.from_file("f")):',
        "ops.aten.save(x, path)",
        "ops.image.write_file(path, x)",
        "o = ops\no.image.write_file(path, x)",
        "ops.prim.rpc_async(a, b)",
    ],
)
def test_other_spellings_are_refused(source):
    with pytest.raises(mcdcli.McdcliError, match="could reach files"):
        check_source(Path("m.pt"), source)


class Innocent(Base):
    """It has the words, and does nothing with them."""

    def __init__(self):
        super().__init__()
        self.save, self.ops = False, nn.Sequential(nn.Sequential(nn.Tanh()))

    def forward(self, x) -> tuple[Tensor, list[str]]:
        if x.dim() != 2:
            raise ValueError("these ops cannot save it, nor can custom ops. Use other ops")
        print("a line that was left from debugging")
        return self.last(self.drop(self.ops(self.first(x)))), ["save", "ops", "from_file"]


@pytest.mark.parametrize("engine", ["auto", "torch"])
def test_an_innocent_script_is_scored_and_prints_nothing(engine, tmp_path, capfd):
    network, x = prepared(Innocent, (6,))
    path, wanted = export(network, x, tmp_path), slow_passes(prepared(Base, (6,))[0], x)
    capfd.readouterr()
    np.testing.assert_allclose(
        mcdcli.Scorer(path, engine=engine).sample(x), torch.tensor(wanted).softmax(-1), atol=1e-4
    )
    assert capfd.readouterr().out == ""
