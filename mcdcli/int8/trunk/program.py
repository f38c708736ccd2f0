"""Run a trunk in int8, once it is shown to fit today's head and today's runtime."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mcdcli.errors import McdcliError, UsageError, warn
from mcdcli.int8.trunk.stored import Int8Trunk, extracts
from mcdcli.models.calls import as_inputs, last_line, one_by_one, raise_if_out_of_memory
from mcdcli.models.description import Description, Plan, Program
from mcdcli.models.onnx.runtime import RUNTIME_VERSION, feeds, session_options, started
from mcdcli.types import Array, Tensors

_AGAIN = "Run mcdcli calibrate again, or go back to the versions that made the policy."
_SAME_OUTPUT = 1e-3  # of its largest value, in float32
_SAME_ROUNDING = 1e-5


class Int8Program:
    """A `Program` with an int8 trunk. A call holds one item, or copies of it."""

    def __init__(self, exact: Program, session: Any, places: dict[str, int], bounds: Array) -> None:
        self.engine, self._exact = exact.engine, exact
        self._session, self._places, self._bounds = session, places, bounds.tolist()

    def tune(self) -> None:
        self._exact.tune()

    def trunk(self, x: Tensors) -> Any:
        """Run the int8 trunk, or the float32 one for an item that the grids cannot hold."""
        outputs = self._session.run(None, feeds(self._session, x))
        watched = zip(outputs[-len(self._bounds) :], self._bounds, strict=True)
        if not all(low < each.min(initial=0) and each.max(initial=0) < high for each, (low, high) in watched):
            return self._exact.trunk(x)
        return {name: outputs[at] for name, at in self._places.items()}

    def head(self, state: Any, masks: Sequence[Array], items: int, passes: int) -> Array:
        return self._exact.head(state, masks, items, passes)

    def features(self, state: Any, ones: Sequence[Array], items: int) -> Array:
        return self._exact.features(state, ones, items)

    def stages(self, state: Any, ones: Sequence[Array]) -> list[Array]:
        return self._exact.stages(state, ones)


def with_int8(
    plan: Plan, program: Program, description: Description, trunk: Int8Trunk
) -> tuple[Plan, Program]:
    """Check a stored trunk against this model and runtime, and return a plan and a program that use it.

    Items run one at a time. Float32 rounds differently in a batch, and a grid would magnify that.
    """
    if program.engine != "onnxruntime":
        raise McdcliError(
            f"The policy's int8 trunk needs ONNX Runtime, which cannot take the model here. {_AGAIN}"
        )
    if str(plan.shapes) != trunk.shapes:
        raise UsageError(
            f"The policy's int8 trunk takes items of the shapes {trunk.shapes}, and these are {plan.shapes}. "
            "Give such items, or run mcdcli calibrate on these."
        )
    calls = one_by_one(as_inputs(trunk.reference_inputs, description), plan.least)
    try:
        session = plain_session(trunk.graph.tobytes())
        rough = extracts([session.run(None, feeds(session, each))[: len(trunk.names)] for each in calls])
    except Exception as error:  # ORT's errors share no base class
        raise_if_out_of_memory(error)
        raise McdcliError(
            f"ONNX Runtime {RUNTIME_VERSION} cannot run the policy's int8 trunk ({last_line(error)}). {_AGAIN}"
        ) from error
    _check_rounding(rough, trunk)
    states = [program.trunk(each) for each in calls]
    exact = extracts([list(state.values()) for state in states])
    places = {name: _place(name, values, trunk) for name, values in zip(states[0], exact, strict=True)}
    return replace(plan, most=1), Int8Program(program, session, places, trunk.bounds)


def _place(name: str, values: Array, trunk: Int8Trunk) -> int:
    """Find the stored output that is this one of today's trunk. Names only settle a tie."""
    alike = [at for at, stored in enumerate(trunk.exact) if _near(values, stored, _SAME_OUTPUT)]
    alike = [at for at in alike if trunk.names[at] == name] or alike
    if not alike or not all(_near(trunk.rough[at], trunk.rough[alike[0]], 0) for at in alike):
        raise McdcliError(f"This mcdcli cuts the model elsewhere than the policy's int8 trunk ends. {_AGAIN}")
    return alike[0]


def _check_rounding(rough: Array, trunk: Int8Trunk) -> None:
    for now, then, exact in zip(rough, trunk.rough, trunk.exact, strict=True):
        if _near(now, then, _SAME_ROUNDING):
            continue
        numbers = np.isfinite(then)
        if not np.linalg.norm(now[numbers] - then[numbers]) <= np.linalg.norm(exact[numbers] - then[numbers]):
            raise McdcliError(
                f"With this processor and ONNX Runtime {RUNTIME_VERSION}, the policy's int8 trunk gives other "
                "values than in calibration, so its guarantee does not hold. Run mcdcli calibrate here."
            )
        warn(
            "This processor or version of ONNX Runtime rounds the int8 trunk differently than in calibration, so "
            "scores differ a little from those that the guarantee rests on. Run mcdcli calibrate here to be exact."
        )


def _near(values: Array, stored: Array, tolerance: float) -> bool:
    largest = np.abs(stored[np.isfinite(stored)]).max(initial=0)
    return bool(np.allclose(values, stored, 0, tolerance * largest, equal_nan=True))


def plain_session(model: bytes, pooled_memory: bool = True) -> Any:
    """Start a session without the usual guards against overflow, which seven-bit weights do not need."""
    options = session_options()
    options.enable_cpu_mem_arena = pooled_memory
    return started(model, options)
