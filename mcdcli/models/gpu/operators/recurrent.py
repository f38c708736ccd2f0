"""LSTM, GRU and RNN, step by step. cuDNN's would need the weights in its own order, and the lengths on the host."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor

from mcdcli.models.gpu.operators.operator import Operator, require

# From a step's projected input, the state, and one direction's recurrent weights and bias: the next state.
Cell: TypeAlias = Callable[[Tensor, list[Tensor], Tensor, Tensor], list[Tensor]]


def _lstm_cell(projected: Tensor, state: list[Tensor], weights: Tensor, bias: Tensor) -> list[Tensor]:
    gates, size = projected + torch.addmm(bias, state[0], weights.T), state[0].shape[1]
    entering, leaving, keeping = gates[:, : 3 * size].sigmoid().chunk(3, 1)
    memory = torch.addcmul(keeping * state[1], entering, gates[:, 3 * size :].tanh())
    return [leaving * memory.tanh(), memory]


def _gru_cell(
    resets_last: int, projected: Tensor, state: list[Tensor], weights: Tensor, bias: Tensor
) -> list[Tensor]:
    hidden, cut = state[0], 2 * state[0].shape[1]
    update, reset = (
        (projected[:, :cut] + torch.addmm(bias[:cut], hidden, weights[:cut].T)).sigmoid().chunk(2, 1)
    )
    recalled = torch.addmm(bias[cut:], hidden if resets_last else reset * hidden, weights[cut:].T)
    candidate = (projected[:, cut:] + (reset * recalled if resets_last else recalled)).tanh()
    return [torch.lerp(candidate, hidden, update)]


def _unrolled(
    cell: Cell,
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    biases: Tensor | None,
    lengths: Tensor | None,
    initial: list[Tensor | None],
    hidden_size: int = 0,
    direction: str = "forward",
    layout: int = 0,
) -> tuple[Tensor, ...]:
    """Return every step's output, and then each part of the last state."""
    if layout:
        x, initial = x.transpose(0, 1), [each if each is None else each.transpose(0, 1) for each in initial]
    biases = x.new_zeros(len(weights), 2 * weights.shape[1]) if biases is None else biases
    if lengths is not None:  # ONNX Runtime fails on an impossible one
        possible = (lengths >= 0) & (lengths <= len(x))
        x, lengths = x.where(possible.unsqueeze(1), math.nan), lengths.where(possible, len(x))
    zeros, outputs, finals = x.new_zeros(x.shape[1], recurrent.shape[2]), [], []
    for way in range(len(weights)):
        input_bias, bias = biases[way].chunk(2)
        projected = torch.nn.functional.linear(x, weights[way], input_bias)
        state, steps = [zeros if each is None else each[way] for each in initial], [zeros] * len(x)
        for at in reversed(range(len(x))) if way or direction == "reverse" else range(len(x)):
            following = cell(projected[at], state, recurrent[way], bias)
            if lengths is None:
                state, steps[at] = following, following[0]
            else:
                within = (lengths > at).unsqueeze(1)
                state = [torch.where(within, new, old) for new, old in zip(following, state, strict=True)]
                steps[at] = torch.where(within, following[0], zeros)
        outputs.append(torch.stack(steps))
        finals.append(
            state if lengths is None else [each.where(lengths.unsqueeze(1) > 0, 0) for each in state]
        )
    every = torch.stack(outputs, 1)
    last = [torch.stack(parts, layout) for parts in zip(*finals, strict=True)]
    return (every.permute(2, 0, 1, 3) if layout else every, *last)


def _require_usual(activations: list[str] | None, *usual: str) -> None:
    named = [name.lower() for name in activations or usual]
    require(named in ([*usual], [*usual, *usual]), f"a recurrent layer with {', '.join(named)}")


def lstm(
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    memory: Tensor | None = None,
    peepholes: Tensor | None = None,
    activations: list[str] | None = None,
    input_forget: int = 0,
    **options: Any,
) -> tuple[Tensor, ...]:
    _require_usual(activations, "sigmoid", "tanh", "tanh")
    require(peepholes is None and not input_forget, "LSTM with peepholes or coupled gates")
    return _unrolled(_lstm_cell, x, weights, recurrent, biases, lengths, [hidden, memory], **options)


def gru(
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    activations: list[str] | None = None,
    linear_before_reset: int = 0,
    **options: Any,
) -> tuple[Tensor, ...]:
    _require_usual(activations, "sigmoid", "tanh")
    cell = partial(_gru_cell, linear_before_reset)
    return _unrolled(cell, x, weights, recurrent, biases, lengths, [hidden], **options)


def rnn(
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    activations: list[str] | None = None,
    **options: Any,
) -> tuple[Tensor, ...]:
    name = "relu" if activations and activations[0].lower() == "relu" else "tanh"
    _require_usual(activations, name)

    def cell(projected: Tensor, state: list[Tensor], own: Tensor, bias: Tensor) -> list[Tensor]:
        return [getattr(torch, name)(projected + torch.addmm(bias, state[0], own.T))]

    return _unrolled(cell, x, weights, recurrent, biases, lengths, [hidden], **options)


OPERATORS = {"GRU": Operator(gru), "LSTM": Operator(lstm), "RNN": Operator(rnn)}
