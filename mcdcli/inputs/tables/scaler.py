"""The file of feature,mean,scale that `--scaler` names."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from mcdcli.errors import McdcliError, UsageError
from mcdcli.inputs.tables.cells import Selection, Table
from mcdcli.inputs.tables.columns import is_unnamed, listed
from mcdcli.inputs.tables.json_scaler import is_json, read_json_scaler
from mcdcli.inputs.tables.opening import ROWS_AT_ONCE, open_table
from mcdcli.settings import Settings
from mcdcli.settings.columns import ScalerRows

_HEADINGS = (("feature", "features", "name", "column"), ("mean",), ("scale", "std"))


@dataclass(frozen=True)
class Scaler:
    features: tuple[str, ...]  # empty where JSON names none
    mean: tuple[float, ...]
    scale: tuple[float, ...]


def read_scaler(path: Path | ScalerRows) -> Scaler:
    if not isinstance(path, Path):
        return Scaler(*zip(*path, strict=True))
    if is_json(path):
        return Scaler(*read_json_scaler(path))
    rows: dict[str, tuple[float, float]] = {}
    try:
        with closing(open_table(str(path), Settings(), ("feature", "mean", "scale"))) as table:
            feature, *figures = _places(table)
            selection = Selection(tuple(figures), (feature,), table.number_style(figures))
            for piece in table.pieces(ROWS_AT_ONCE, selection):
                cells = piece.read(selection)
                for row, name in enumerate(" ".join(text.split()) for text in cells.texts[0].to_pylist()):
                    mean, scale = cells.values[row].tolist()
                    if problem := cells.problems.get(row) or _problem(name, scale, name in rows):
                        raise UsageError(f"{path}, {piece.place(row)}: {problem}. Correct that row.")
                    rows[name] = (mean, scale)
    except McdcliError as error:
        # The flags that settle a dialect are for the input table.
        cause, flag, _ = str(error).partition("--")
        remedy = ". Save it as plain CSV with decimal points and the header feature,mean,scale."
        words = cause[: max(map(cause.rfind, (". ", "; ", " (")))] + remedy if flag else cause
        raise UsageError(f"--scaler: {words}") from error
    if not rows:
        raise UsageError(f"--scaler: {path} has no rows; give it one of feature,mean,scale for each feature.")
    means, scales = zip(*rows.values(), strict=True)
    return Scaler(tuple(rows), means, scales)


def _places(table: Table) -> list[int]:
    columns = table.columns
    if not table.has_header and len(columns.names) == 3:
        return [0, 1, 2]
    found = [[at for name in names if (at := columns.find(name)) is not None] for names in _HEADINGS]
    if not found[0] and is_unnamed(columns.names[0]):  # pandas' index
        found[0] = [0]
    if not all(found):
        raise UsageError(
            f"{columns.table} needs the columns feature, mean and scale, but has {listed(columns.names)}."
        )
    return [places[0] for places in found]


def _problem(name: str, scale: float, seen: bool) -> str | None:
    if not name:
        return "the feature has no name"
    if seen:
        return f"{name} is listed twice"
    return None if scale > 0 else f"the scale of {name} must be above 0 (use 1 for a constant feature)"
