"""A graph's dropout sites, as every format marks them."""

import fnmatch
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from mcdcli.errors import McdcliError, UsageError
from mcdcli.models.description import Description, Layer, Site
from mcdcli.settings import Settings
from mcdcli.settings.values import suggestion
from mcdcli.types import Shape

NO_SITES = ("",)  # for `only_dropout`, to freeze a network. The flag itself takes no empty name.


@dataclass(frozen=True)
class Mark:
    """A site, by the names of values, which survive copying the graph."""

    site: Site
    output: str  # of the idle node that stands in its place
    draw: str  # has the mask's shape, but for a channel site's spatial axes
    warning: str | None = None  # given should the site reach the output
    unscaled: bool = False  # training does not make up for what it drops


def with_dropout_flags(
    marks: Sequence[Mark],
    layers: Sequence[Layer],
    settings: Settings,
    mark_before: Callable[[int, float], str],
) -> list[Mark]:
    """Return the marks after --dropout and --dropout-at. `mark_before(layer, rate)` adds a site.

    --dropout alone sets the rate of the model's own sites. It passes over revived sites: a rate that suits single
    values would ruin a network if it dropped whole blocks.
    """
    if settings.dropout is not None and not 0 < round(settings.dropout, 6) < 1:
        raise UsageError(
            f"--dropout {settings.dropout} would drop {'every' if settings.dropout > 0.5 else 'no'} unit, since "
            "rates are kept to six decimals; give a rate such as 0.1."
        )
    if settings.dropout is not None and not settings.dropout_at:
        marks = [
            mark if mark.site.revived else replace(mark, site=replace(mark.site, rate=settings.dropout))
            for mark in marks
        ]
    sites = _insertions(layers, any(not mark.site.revived for mark in marks), settings)
    added = {mark_before(at, site.rate): site for at, site in sites.items()}
    return [*marks, *(Mark(site, name, name) for name, site in added.items())]


def _insertions(layers: Sequence[Layer], has_sites: bool, settings: Settings) -> dict[int, Site]:
    """Return the new sites, by the index of the layer that each precedes."""
    if settings.dropout is None or (has_sites and not settings.dropout_at):
        return {}
    places = settings.dropout_at or ("last",)
    chosen = sorted({index for place in places for index in _layers_at(place, layers)})
    if not chosen:
        raise McdcliError(
            f"The model has no layer to put dropout before (--dropout-at {shlex.quote(','.join(places))}); "
            "`mcdcli inspect` lists its linear and convolution layers."
        )
    return {
        index: Site(f"before {layers[index].name}", settings.dropout, "element", inserted=True)
        for index in chosen
        if not layers[index].after_dropout
    }


def _layers_at(place: str, layers: Sequence[Layer]) -> list[int]:
    usable = {index: layer for index, layer in enumerate(layers) if layer.kind != "recurrent"}
    if place == "last":
        return [index for index, layer in usable.items() if layer.last] or list(usable)[-1:]
    if place == "linear":
        return [index for index, layer in usable.items() if layer.kind == "linear"]
    if place == "all":
        return [index for index in usable if index > 0]
    named = [index for index, layer in usable.items() if place in (layer.name, layer.alias)]
    if not named:
        nearest = suggestion(place, ["last", "linear", "all", *(layer.name for layer in usable.values())])
        raise UsageError(
            f"--dropout-at knows no layer {place!r}; the nearest is {nearest}. See `mcdcli inspect`."
        )
    return named


def number_repeats(names: Sequence[str]) -> list[str]:
    """Number the repeats, as when one module is called twice."""
    counts: dict[str, int] = {}
    numbered = []
    for name in names:
        counts[name] = counts.get(name, 0) + 1
        numbered.append(name if counts[name] == 1 else f"{name}#{counts[name]}")
    return numbered


def chosen_names(names: list[str], settings: Settings) -> list[str]:
    """Return the names that --only-dropout keeps, in order."""
    if settings.only_dropout == NO_SITES:
        return []
    if not names or not settings.only_dropout:
        return names
    chosen = set()
    for asked in settings.only_dropout:
        found = [asked] if asked in names else names[-1:] if asked == "last" else fnmatch.filter(names, asked)
        if not found:
            raise UsageError(
                f"--only-dropout knows no site {asked!r}; the nearest is {suggestion(asked, ['last', *names])}. "
                "See `mcdcli inspect`."
            )
        chosen.update(found)
    return [name for name in names if name in chosen]


def refuse_keeping_all(members: Sequence[Description], settings: Settings) -> None:
    if not settings.only_dropout or any(each.sites_off for each in members):
        return
    count, whole = sum(len(each.sites) for each in members), "ensemble" if members[1:] else "model"
    if not count:
        raise UsageError(f"--only-dropout does nothing in this {whole} without dropout; remove it.")
    sites = "only site" if count == 1 else f"{count} sites"
    raise UsageError(f"--only-dropout keeps the {whole}'s {sites}, and so does nothing; remove it.")


def mask_shape(site: Site, draw: Shape, tensor: Shape) -> Shape:
    """Return a mask's shape at the tensor's rank.

    A recorded draw may keep its example's batch size, whatever the tensor's is.
    """
    if site.kind.startswith("channel") or site.kind == "path":
        own = 1 if site.kind == "path" else 2
        return draw[:own] + (1,) * len(draw[own:])
    draw = (1,) * (len(tensor) - len(draw)) + draw
    if len(draw) != len(tensor):
        return draw
    return tuple(1 if drawn == 1 else size for drawn, size in zip(draw, tensor, strict=True))


def in_order(marks: Sequence[Mark], values: Iterable[str | None]) -> list[Mark]:
    """Sort the marks by the names of the graph's values, and give each site a name of its own."""
    place = {name: at for at, name in enumerate(values)}
    marks = sorted(marks, key=lambda mark: place[mark.output])
    numbered = sorted(marks, key=lambda mark: mark.site.revived)  # so that reviving a site renames no other
    names = dict(zip(numbered, number_repeats([mark.site.name for mark in numbered]), strict=True))
    return [replace(mark, site=replace(mark.site, name=names[mark])) for mark in marks]
