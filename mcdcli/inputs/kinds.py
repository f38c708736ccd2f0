"""From a run's inputs to a source of items."""

from collections.abc import Sequence

from mcdcli.errors import UsageError
from mcdcli.inputs.images.kind import Images
from mcdcli.inputs.source import InMemory, Input, Kind, Opening, Source
from mcdcli.inputs.tables.kind import Tables
from mcdcli.settings import Settings

IMAGES, TABLES = Images(), Tables()
KINDS: tuple[Kind, ...] = (IMAGES, TABLES)  # the first that claims a path reads it


def open_source(opening: Opening) -> Source:
    return input_kind(opening.inputs, opening.settings).open(opening)


def input_kind(inputs: Sequence[Input], settings: Settings) -> Kind:
    examples = {_kind_of(each): each for each in inputs}
    if not examples:
        raise UsageError("Name an input: a folder, an image, a table, or - for standard input.")
    if settings.image_column and (others := [each for kind, each in examples.items() if kind is not TABLES]):
        raise UsageError(f"--image-column reads paths from a table, but {others[0]} is not one.")
    if len(examples) > 1:
        read_as = " and ".join(f"{each} as {kind.name}" for kind, each in examples.items())
        raise UsageError(
            f"One run takes images or tables, not both, and would read {read_as}. Score them apart, or name "
            "the folder to skip what is no image."
        )
    return IMAGES if settings.image_column else next(iter(examples))


def _kind_of(given: Input) -> Kind:
    if isinstance(given, InMemory):
        return next(kind for kind in KINDS if kind.name == given.kind)
    return next(kind for kind in KINDS if kind.claims(given))
