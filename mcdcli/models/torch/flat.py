"""The form that both torch formats are brought to."""

from dataclasses import dataclass

from mcdcli.models.messages import Inactive
from mcdcli.models.torch.jit import Graph
from mcdcli.types import InputSpec


@dataclass(frozen=True)
class FlatModel:
    """A graph whose inputs are tensors, its weights as constants, and one output per name."""

    graph: Graph
    input_names: list[str]
    output_names: list[str]
    specs: list[InputSpec]  # empty unless the file records its inputs
    batch: int | None  # their batch size
    module_names: dict[int, str]  # by the address of a weight's data
    recorded: bool  # a recording of one run, and not the source code
    inactive: list[Inactive]  # dropout that loading lost
    lists: tuple[tuple[str, ...], ...]  # stored lists that it returns, which may name the classes
    owner: object = None  # must outlive the graph, whose nodes point into it when they report an error
