"""From a float32 trunk and a few items to an int8 trunk."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir
from onnx import version_converter

from mcdcli.errors import is_our_bug
from mcdcli.models.calls import filled, raise_if_out_of_memory
from mcdcli.models.description import Description, Plan
from mcdcli.models.int8.balancing import balance
from mcdcli.models.int8.fitting import fit
from mcdcli.models.int8.scheme import scheme_of
from mcdcli.models.int8.sessions import plain_session, simplified
from mcdcli.models.int8.stored import Int8Trunk, extracts
from mcdcli.models.int8.writing import write
from mcdcli.models.onnx.editing import serialised
from mcdcli.models.onnx.reading import tidied
from mcdcli.models.onnx.runtime import feeds
from mcdcli.models.survey import last_line
from mcdcli.models.trials import trial_of
from mcdcli.records import STRING, Array, Tensors

_OPSET = 13  # the first in which all the operators that are written mean what they do now
# Every item's tensors are in memory at once, and each is computed three times.
_MOST_VALUES, _MOST_WORK = 26_000_000, 300_000_000_000
_FEWEST_ITEMS = 2


class NotQuantisedError(Exception):
    """The message continues "the trunk"."""


def quantised(trunk: bytes, plan: Plan, description: Description, items: Sequence[Tensors]) -> Int8Trunk:
    """Each of `items` holds one. A large model learns from only the first of them."""
    count = max(min(_MOST_VALUES // plan.widest, _MOST_WORK // max(plan.work_once, 1)), _FEWEST_ITEMS)
    witnesses = trial_of(plan, description)[1:]
    calls = [filled(witnesses[at : at + 1], plan.least) for at in range(len(witnesses))]
    try:
        names, exact = _answers(trunk, calls)
        graph, bounds = _graph(trunk, [filled(_typed(x, description), plan.least) for x in items[:count]])
        rough = _answers(graph, calls)[1][: len(names)]
    except Exception as error:  # the runtime, the converter and LAPACK each have their own
        if is_our_bug(error) or isinstance(error, NotQuantisedError):
            raise
        raise_if_out_of_memory(error)
        raise NotQuantisedError(f"could not be quantised ({last_line(error)})") from error
    plain = tuple(np.array(each.tolist()) if each.dtype.kind == STRING else each for each in witnesses.arrays)
    shapes = np.array(str(plan.shapes))
    return Int8Trunk(np.frombuffer(graph, np.uint8), bounds, shapes, np.array(names), exact, rough, plain)


def _graph(trunk: bytes, items: Sequence[Tensors]) -> tuple[bytes, Array]:
    model = _opened(trunk)
    if not (scheme := scheme_of(model.graph)).products:
        raise NotQuantisedError("has no convolution or linear layer with stored float32 weights")
    balance(model, scheme, items)
    scheme = scheme_of(model.graph)
    bounds = write(model.graph, scheme, fit(model, scheme, items))
    return serialised(model), bounds


def _opened(trunk: bytes) -> ir.Model:
    proto = onnx.load_model_from_string(simplified(trunk))
    if next(each.version for each in proto.opset_import if not each.domain) < _OPSET:
        proto = version_converter.convert_version(proto, _OPSET)
    return tidied(proto)


def _typed(x: Tensors, description: Description) -> Tensors:
    """A text of its own length comes as an object."""
    arrays = (np.stack(list(each)) if each.dtype == object else each for each in x.arrays)
    inputs = zip(description.inputs, arrays, strict=True)
    return Tensors({spec.name: np.ascontiguousarray(values, spec.dtype) for spec, values in inputs})


def _answers(graph: bytes, calls: Sequence[Tensors]) -> tuple[list[str], Array]:
    session = plain_session(graph)
    names = [output.name for output in session.get_outputs()]
    return names, extracts([session.run(None, feeds(session, x)) for x in calls])
