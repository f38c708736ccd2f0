"""Names that have moved."""

from mcdcli.inputs.tables.values import texts_of as texts_of
