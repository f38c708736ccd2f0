"""The passes that mark a graph's dropout, in the one order that both formats follow."""

import fnmatch
from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

from mcdcli.models.description import Description, Plan, Probe, Program
from mcdcli.models.graph.class_names import find_namings
from mcdcli.models.graph.marks import Mark, chosen_names, in_order, with_dropout_flags
from mcdcli.models.graph.outputs import choose_outputs, describe_outputs
from mcdcli.models.graph.view import GraphView
from mcdcli.models.messages import Inactive, inactive_at
from mcdcli.settings import Settings
from mcdcli.types import InputSpec, Tensors


class OwnDropout(NamedTuple):
    """The dropout that a file has."""

    marks: list[Mark]  # the sites with a rate above 0
    unusable: dict[str, list[Inactive]]  # the sites that can take no mask, by the name of their output
    lost: list[Inactive]  # dropout that left no site at all


class GraphFacts(NamedTuple):
    """The fields of `Description` that each format finds in its own way."""

    format: str
    batch_sizes: tuple[int, ...]
    quantised: bool
    looks_up: bool
    mixes_items: bool
    has_trees: bool = False


class MarkedGraph(ABC):
    """A graph with an idle node at each dropout site, for a mask to replace.

    Stored policies rest on the sites' names and order, so the order of the passes must not change.
    """

    _attention_remedy: str  # how to export so that attention keeps its dropout

    def __init__(self, settings: Settings, stages: bool) -> None:
        self._restore_inference_mode()
        self._choose_outputs(settings)
        self._mark_own_dropout()
        self._refuse_randomness()
        self._find_layers()
        self._inputs = self._describe_inputs()
        self._note_lost_attention(settings)
        self._apply_dropout_flags(settings)
        self._spread_warnings = self._dequantise_head()
        self._expose_features(stages)
        self.description = self._describe(settings)
        self._prepare_probe()

    # What probing.py uses.

    @abstractmethod
    def probe(self, x: Tensors) -> Probe:
        """Run the graph once, with dropout off."""

    @abstractmethod
    def with_free_batch(self, batch: int) -> Self | None:
        """Return a copy in which this hard-coded batch size is free, if there is one to free."""

    @abstractmethod
    def program(self, plan: Plan, x: Tensors) -> Program:
        """Put a mask at each site, and cut the graph into trunk and head. `x` holds trial items."""

    # The passes, in order.

    @abstractmethod
    def _restore_inference_mode(self) -> None:
        """Put layers that were exported in training mode back on their stored statistics."""

    def _choose_outputs(self, settings: Settings) -> None:
        """Keep the scores alone, as one tensor. Class names are read first, since labels go with the rest."""
        view = self._view()
        self._outputs = describe_outputs(view)
        self._chosen = choose_outputs(self._outputs, settings)
        places = [[output.name for output in self._outputs].index(name) for name in self._chosen]
        self._namings = find_namings(view, self._outputs, places[0])
        self._keep_outputs([view.outputs[at].native for at in places])

    def _mark_own_dropout(self) -> None:
        """Replace the file's dropout by idle nodes. Only what reaches the scores counts."""
        found = self._replace_dropout()
        view = self._view()
        live = view.ancestors(view.outputs)
        self._marks = [mark for mark in found.marks if view.by_name[mark.output] in live]
        self.own_sites = [mark.site for mark in self._marks]  # whatever the flags will make of them
        self._inactive = found.lost
        for output, notes in found.unusable.items():
            if view.by_name.get(output) in live:
                self._inactive += notes

    @abstractmethod
    def _refuse_randomness(self) -> None:
        """Refuse any random draw that is left, since the scores could not be repeated."""

    def _find_layers(self) -> None:
        """List the weight layers that reach the scores, before any site is inserted."""
        view = self._view()
        sites = {view.by_name[mark.output] for mark in self._marks if not mark.site.revived}
        self._layers, found = view.find_layers(view.ancestors(view.outputs), sites)
        self._layer_nodes = [each.node for each in found]

    @abstractmethod
    def _describe_inputs(self) -> tuple[InputSpec, ...]:
        """Return what the file and its first steps show of each input that the scores need."""

    def _note_lost_attention(self, settings: Settings) -> None:
        """Report attention without dropout: as lost if its layer shows that it had some, or else as a warning."""
        self._attention_warnings: list[str] = []
        if not (count := self._count_bare_attention()):
            return
        # torch's transformer layers give their attention the rate of their other sites.
        names = {each.name for each in self.own_sites} | {each.name for each in self._layers}
        owners = [
            each.name.removesuffix("dropout1") for each in self.own_sites if each.name.endswith("dropout1")
        ]
        lost = [f"{owner}self_attn" for owner in owners if {f"{owner}dropout2", f"{owner}linear1"} <= names]
        self._inactive += inactive_at(lost, f"the export lost it; {self._attention_remedy}")
        if not lost and not settings.only_dropout:
            self._attention_warnings.append(
                f"{count} attention layer{' has' if count == 1 else 's have'} no dropout in this file. If training "
                f"had some there, the export lost it and the spread is too small; {self._attention_remedy}."
            )

    def _apply_dropout_flags(self, settings: Settings) -> None:
        """Apply --dropout and --dropout-at, put the sites in order and name them, and then apply --only-dropout."""
        marks = with_dropout_flags(self._marks, self._layers, settings, self._mark_before)
        marks = in_order(marks, self._names_in_order())
        chosen = set(chosen_names([mark.site.name for mark in marks], settings))
        self._marks = [mark for mark in marks if mark.site.name in chosen]
        self._sites_off = len(marks) - len(self._marks)

    @abstractmethod
    def _dequantise_head(self) -> list[str]:
        """Keep quantised layers from clipping the passes or overflowing. Return warnings of what remains."""

    @abstractmethod
    def _expose_features(self, stages: bool) -> None:
        """Pick the tensors that checks read: the features and, if asked for, the trunk's stages."""

    def _describe(self, settings: Settings) -> Description:
        patterns = settings.only_dropout or ("*",)
        inactive = tuple(
            note for name, note in self._inactive if any(fnmatch.fnmatch(name, each) for each in patterns)
        )
        return Description(
            inputs=self._inputs,
            outputs=tuple(self._outputs),
            chosen=self._chosen,
            sites=tuple(mark.site for mark in self._marks),
            layers=tuple(self._layers),
            namings=self._namings,
            warnings=(*(mark.warning for mark in self._marks if mark.warning), *self._attention_warnings),
            inactive_dropout=inactive,
            spread_warnings=tuple(self._spread_warnings),
            sites_off=self._sites_off + len(self._inactive) - len(inactive),
            **self._facts()._asdict(),
        )

    @abstractmethod
    def _prepare_probe(self) -> None:
        """Get ready to run the graph and record the shapes at its sites and layers."""

    # What the shared passes ask of a format.

    @abstractmethod
    def _view(self) -> GraphView:
        """Return a view of the graph as it is now."""

    @abstractmethod
    def _keep_outputs(self, values: list[Any]) -> None:
        """Make the scores the only output, with a variance head's columns after them."""

    @abstractmethod
    def _replace_dropout(self) -> OwnDropout:
        """Put an idle node in place of all dropout, whether an operator, hidden in one, or written by hand."""

    @abstractmethod
    def _count_bare_attention(self) -> int:
        """Return how many attention layers have no dropout, where the export may have lost it."""

    @abstractmethod
    def _mark_before(self, layer: int, rate: float) -> str:
        """Put an idle node on a layer's input, and return the name of its output."""

    @abstractmethod
    def _names_in_order(self) -> list[str]:
        """Return the names of the graph's values, in the order in which they are computed."""

    @abstractmethod
    def _facts(self) -> GraphFacts: ...
