"""A graph's weight layers."""

from collections.abc import Collection
from dataclasses import replace

from mcdcli.models.description import Layer
from mcdcli.models.graph.marks import distinct
from mcdcli.models.graph.view import GraphView, Value, WeightLayer


def find_layers(
    view: GraphView, needed: set[Value], sites: Collection[Value] = ()
) -> tuple[list[Layer], list[WeightLayer]]:
    """Return the layers that apply stored weights to data and give a `needed` value, and their operators."""
    data = view.descendants(view.inputs)
    found = [
        each
        for each in view.weight_layers()
        if not needed.isdisjoint(each.results) and each.data in data and each.weights not in data
    ]
    before_another = view.ancestors(each.data for each in found)
    described = [view.describe_layer(each) for each in found]
    names = distinct([layer.name for layer in described])
    layers = [
        replace(
            layer, name=name, last=before_another.isdisjoint(each.results), after_dropout=each.data in sites
        )
        for layer, name, each in zip(described, names, found, strict=True)
    ]
    return layers, found
