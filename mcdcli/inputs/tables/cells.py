"""Names that have moved."""

from mcdcli.inputs.tables.piece import Cells as Cells
from mcdcli.inputs.tables.piece import Selection as Selection
from mcdcli.inputs.tables.table import Table as Table
