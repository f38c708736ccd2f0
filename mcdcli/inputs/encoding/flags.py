"""Checks of the flags about columns against the model's inputs."""

from collections.abc import Sequence
from dataclasses import replace

from mcdcli.arrow import text_array
from mcdcli.errors import UsageError
from mcdcli.inputs.encoding.categories import UNKNOWN, Vocabulary
from mcdcli.inputs.encoding.options import InputOptions
from mcdcli.inputs.tables.columns import listed
from mcdcli.inputs.tables.table import Table
from mcdcli.settings import Settings
from mcdcli.settings.applicability import InputForm, check_input
from mcdcli.settings.values import suggestion
from mcdcli.types import InputSpec

FILLS_GAPS = (
    "The model fills in missing values itself; --missing nan hands it the gaps, which are otherwise referred."
)


def fills_gaps(spec: InputSpec) -> bool:
    """Tell whether the graph handles missing values itself."""
    return spec.imputes or any(Vocabulary(known).gap is not None for known in spec.categories)


def check_input_names(specs: Sequence[InputSpec], settings: Settings) -> None:
    """Refuse an --input that names none of the model's inputs."""
    names = [spec.name for spec in specs]
    for name, _ in settings.input:
        if name not in names:
            raise UsageError(
                f"--input names {name}, but the model's inputs are {listed(names)}; the nearest is "
                f"{suggestion(name, names)}."
            )


def check_flags(
    of_columns: Sequence[InputSpec],
    text_input: InputSpec | None,
    alone: bool,
    options: InputOptions,
    settings: Settings,
) -> None:
    """Refuse flags that do not suit the inputs which take columns."""
    if text_input:
        check_input(settings, InputForm.UNTOKENISED_TEXT)
    if not of_columns:  # the `options` lack what is meant for a picture beside the text
        check_input(replace(settings, **vars(options)), InputForm.TEXT_ALONE)
    floating = sum(spec.dtype.startswith("float") for spec in of_columns)
    if (options.input_mean or options.input_std) and not alone and floating != 1:
        raise UsageError(
            "The model has several inputs, so say by name which columns are scaled, with --scaler."
        )


def refuse_misspelt_categories(table: Table, numeric: Sequence[int], settings: Settings) -> None:
    """Refuse a list of categories that names no column, where some column holds its values.

    Categories such as 1, 2 and 5 would go to the model as numbers, and not as their codes.
    A list for a column that is absent, such as the label's, is harmless where no feature holds its values.
    """
    for name, values in settings.categories:
        if table.columns.for_input(name) or values == tuple(map(str, range(len(values)))):
            continue
        vocabulary = Vocabulary(values, of_graph=False)
        for at in numeric:
            codes = vocabulary.codes(text_array(table.first_cells(at)))
            if (codes >= 0).sum() > 4 * (codes == UNKNOWN).sum():
                raise UsageError(
                    f"--categories lists {name}, which is no column of {table.columns.table}, and the column "
                    f"{table.columns.names[at]} holds those values. Correct the name, or remove that list."
                )
