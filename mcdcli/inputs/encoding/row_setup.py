"""Makes a run's `RowEncoder` from its first table, and checks each table against it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mcdcli.errors import UsageError
from mcdcli.inputs.encoding.categories import Vocabulary
from mcdcli.inputs.encoding.columns import ColumnMatch, FeatureNames, match_columns
from mcdcli.inputs.encoding.flags import (
    FILLS_GAPS,
    check_flags,
    check_input_names,
    fills_gaps,
    refuse_misspelt_categories,
)
from mcdcli.inputs.encoding.options import InputOptions
from mcdcli.inputs.encoding.rows import ColumnInput, RowEncoder, numeric_input
from mcdcli.inputs.encoding.shapes import row_may_be_picture, row_shape
from mcdcli.inputs.tables.columns import Columns, folded, listed
from mcdcli.inputs.tables.features import refuse_words, spare_columns
from mcdcli.inputs.tables.piece import Selection
from mcdcli.inputs.tables.scaler import read_scaler
from mcdcli.inputs.tables.table import Table
from mcdcli.inputs.text.roles import takes_one_text, token_roles
from mcdcli.settings import Settings
from mcdcli.types import STRING, Array, InputSpec, Shape, type_name

_ByFeature = dict[int, tuple[float, float]]  # a scaler's mean and scale


class RowSetup:
    """Settles how rows become the model's inputs, from the first table; and where each table has its cells.

    `row_encoder`, `shapes` and `resolved` are known once the first table has been given to `select`.
    """

    def __init__(
        self,
        specs: Sequence[InputSpec],
        settings: Settings,
        left_out: Sequence[str],
        beside_picture: bool = False,
    ) -> None:
        check_input_names(specs, settings)
        self._settings = settings
        self._options = InputOptions() if beside_picture else InputOptions.of(settings)
        self._left_out = (*left_out, *settings.text_columns)
        self._roles, self._text_input = _text_inputs(specs, settings)
        self._token_inputs = [spec for spec in specs if spec.name in self._roles]
        self._specs = [
            spec for spec in specs if spec.name not in self._roles and spec is not self._text_input
        ]
        self._alone = len(specs) == len(self._specs) == 1 and not beside_picture
        self._scaler = read_scaler(settings.scaler) if settings.scaler else None
        # A scaler of a plain row names all of its features. Any other scales those that it names.
        self._plain = self._alone and not (settings.input or settings.categories)
        self._named = self._given_names()
        check_flags(self._specs, self._text_input, self._alone, self._options, settings)
        self.row_encoder: RowEncoder | None = None
        self.shapes: dict[str, Shape] = {}
        self.resolved: dict[str, Any] = {}
        self.remarks: list[str] = []

    @property
    def known_names(self) -> tuple[str, ...]:
        """List the names that a header is likely to hold."""
        given = (name for _, names in self._settings.input for name in names)
        named = () if self._alone else (spec.name for spec in self._specs)
        return (*self._named.features, *self._left_out, *given, *named)

    def select(self, table: Table, id_at: int | None) -> Selection:
        """Return which of a table's columns to read, or refuse a table that does not suit the model."""
        settings, columns = self._settings, table.columns
        spare = spare_columns(table, self._left_out, id_at)
        match = ColumnMatch((), (), ())
        if self._specs:
            match = match_columns(
                table, self._specs, spare, self._named, self._alone, self._options, settings
            )
        if self.row_encoder is None:
            self.row_encoder = self._make_encoder(match, columns)
            if not (self._named.from_scaler and self._plain):  # further tables follow this one
                by = self._named.by if settings.features else f"the first table, {columns.table},"
                self._named = FeatureNames(match.names, by)
        numeric = tuple(match.places[at] for at in self.row_encoder.numeric)
        # What a policy or an earlier run read as numbers is only spoilt, and its rows are referred.
        if not (settings.policy or (settings.features and settings.origin("features") == "default")):
            refuse_misspelt_categories(table, numeric, settings)
            refuse_words(table, numeric, may_be_text=bool(token_roles(self._specs)) and len(numeric) == 1)
        own = [match.places[at] for at in self.row_encoder.vocabularies]
        texts = [columns.require(name, "--text-column") for name in settings.text_columns]
        verbatim = () if settings.trims_texts else tuple(range(len(own), len(own) + len(texts)))
        style = table.number_style(numeric)
        return Selection(numeric, (*own, *texts), style, settings.missing != "refer", verbatim)

    def _given_names(self) -> FeatureNames:
        """Take the features' names from --features; or from the scaler, unless it covers only part of one input."""
        settings, scaled = self._settings, self._scaler.features if self._scaler else ()
        if not scaled or (settings.features and not self._plain):
            return FeatureNames(settings.features, "--features")
        self._check_features_agree()
        in_part = (
            self._alone and not self._plain and row_shape(len(scaled), self._specs[0], self._options) is None
        )
        return FeatureNames(() if in_part else scaled, "--scaler", from_scaler=True)

    def _make_encoder(self, match: ColumnMatch, columns: Columns) -> RowEncoder:
        settings, scaling = self._settings, self._scaling(match)
        inputs = self._column_inputs(match, scaling)
        tokens = None
        if self._token_inputs:
            from mcdcli.inputs.text.tokens import make_token_encoder

            tokens = make_token_encoder(self._token_inputs, settings)
            self.shapes |= {spec.name: tokens.shape_of(spec, role) for spec, role in tokens.inputs}
        if self._text_input:
            self.shapes[self._text_input.name] = (1,) * len(self._text_input.shape or ())
        self.shapes |= {each.spec.name: each.shape for each in inputs}
        self.resolved["features"] = match.names
        self._add_remarks(match)
        return RowEncoder(
            tuple(columns.names[at] for at in match.places),
            inputs,
            self._vocabularies(inputs, match, columns),
            settings.missing,
            _means(inputs, len(match.places), scaling),
            settings.text_columns,
            self._text_input,
            tokens,
        )

    def _scaling(self, match: ColumnMatch) -> _ByFeature:
        """Return the scaler's figures by feature."""
        if (scaler := self._scaler) is None:
            return {}
        if not scaler.features:
            if not self._alone or len(scaler.mean) != len(match.names):
                raise UsageError(
                    f"--scaler has figures for {len(scaler.mean):,} features and names none, but the model is given "
                    f'{listed(match.names)}. Add their names to it, as a list called "features".'
                )
            scaler = replace(scaler, features=tuple(match.names))
        figures = list(zip(scaler.mean, scaler.scale, strict=True))
        if self._plain:
            self.resolved |= {"input_mean": scaler.mean, "input_std": scaler.scale}
            return dict(enumerate(figures))
        self.resolved["scaler"] = scaler.rows()
        features = Columns(match.names, "The list of features")
        places = [features.find(name) for name in scaler.features]
        if unknown := [name for name, at in zip(scaler.features, places, strict=True) if at is None]:
            raise UsageError(
                f"--scaler names {listed(unknown)}, but the model is given {listed(match.names)}; "
                "list only those."
            )
        return {at: each for at, each in zip(places, figures, strict=True) if at is not None}

    def _column_inputs(self, match: ColumnMatch, scaling: _ByFeature) -> tuple[ColumnInput, ...]:
        """Give each input its columns, and those of the scaling settings that are meant for it."""
        matched = list(zip(self._specs, match.inputs, strict=True))
        shapes = [row_shape(len(features), spec, self._options) or () for spec, features in matched]
        has_picture = any(row_may_be_picture(shape, self._options) for shape in shapes)
        inputs = []
        for (spec, features), shape in zip(matched, shapes, strict=True):
            if spec.dtype == STRING:
                inputs.append(ColumnInput(spec, shape, features, None))
                continue
            options, figures = self._options, []
            if not self._alone and np.dtype(spec.dtype).kind != "f":
                options = options.unscaled()
            if has_picture and not row_may_be_picture(shape, options):  # --pixels is for that other input
                options = replace(options, pixels=None)
            if any(at in scaling for at in features):
                figures = list(zip(*(scaling.get(at, (0.0, 1.0)) for at in features), strict=True))
            inputs.append(numeric_input(spec, shape, features, options, figures, self._settings))
        return tuple(inputs)

    def _vocabularies(
        self, inputs: Sequence[ColumnInput], match: ColumnMatch, columns: Columns
    ) -> dict[int, Vocabulary]:
        """Return the categories by feature: those that the graph knows, and those of --categories."""
        found: dict[int, Vocabulary] = {}
        for each in inputs:
            if each.encoder is None:
                known = each.spec.categories or [()] * len(each.features)
                found |= {at: Vocabulary(own) for at, own in zip(each.features, known, strict=True)}
        if shared := found.keys() & {at for each in inputs if each.encoder for at in each.features}:
            raise UsageError(
                f"The column {match.names[min(shared)]} cannot be given both as text and as a number."
            )
        features, coded = Columns(match.names, columns.table), dict[int, Vocabulary]()
        for name, values in self._settings.categories:
            places = features.for_input(name)
            coded |= {at: Vocabulary(values, of_graph=False) for at in places if at not in found}
        if self._settings.categories and not coded:
            numeric = [name for at, name in enumerate(match.names) if at not in found]
            raise UsageError(
                f"--categories lists none of the columns that the model takes as numbers ({listed(numeric)}); "
                "correct its names, or remove it."
            )
        return found | coded

    def _add_remarks(self, match: ColumnMatch) -> None:
        if match.by_order:
            self.remarks.append(
                f"Features are in the table's own order ({listed(match.names, 6)}); "
                "--features or --scaler pins them by name."
            )
        if self._settings.missing == "refer" and any(map(fills_gaps, self._specs)):
            self.remarks.append(FILLS_GAPS)

    def _check_features_agree(self) -> None:
        assert self._scaler is not None
        given = Columns(self._scaler.features, "--scaler").expanded(self._settings.features)
        if given and list(map(folded, given)) != list(map(folded, self._scaler.features)):
            raise UsageError(
                "--features and --scaler name different features, or in another order; give one."
            )


def token_layout(specs: Sequence[InputSpec], settings: Settings) -> str | None:
    """Say how texts are cut and padded for a model, if it takes their tokens."""
    if not (roles := _text_inputs(specs, settings)[0]):
        return None
    from mcdcli.inputs.text.tokens import make_token_encoder

    return make_token_encoder([spec for spec in specs if spec.name in roles], settings).layout


def _text_inputs(specs: Sequence[InputSpec], settings: Settings) -> tuple[dict[str, str], InputSpec | None]:
    """Return the roles of the inputs that take the text's tokens; or else the one that takes the text itself."""
    if not settings.text_column:
        return {}, None
    free = [spec for spec in specs if spec.name not in dict(settings.input)]
    strings = list(filter(takes_one_text, free))
    called = Columns(settings.text_columns, "--text-column")
    named = [spec for spec in strings if called.for_input(spec.name)]
    if not named and (roles := token_roles(free)):
        return roles, None
    if strings and len(settings.text_columns) == 2:
        raise UsageError(
            "A pair of texts is joined by a tokenizer, and this model takes plain strings. Name one --text-column; "
            "where the model has several inputs, --input NAME=COLUMN gives a column to each of the others."
        )
    if named:
        return {}, named[0]
    if len(strings) == 1:
        return {}, strings[0]
    inputs = listed([f"{spec.name} ({type_name(spec.dtype)})" for spec in specs])
    raise UsageError(
        f"--text-column needs an input that takes tokens, or one that takes a string, and the model has {inputs}. "
        "Remove it; --input NAME=COLUMN gives a column to one input."
    )


def _means(inputs: Sequence[ColumnInput], count: int, scaling: _ByFeature) -> Array:
    """Return each feature's mean, for --missing mean; NaN where none is known."""
    means = np.full(count, np.nan)
    for each in inputs:
        if each.encoder and each.encoder.mean is not None:
            means[list(each.features)] = np.broadcast_to(each.encoder.mean, each.shape).ravel()
    if scaling:
        means[[at for at in range(count) if at not in scaling]] = np.nan
    return means
