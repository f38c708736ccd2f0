"""Names that have moved."""

from mcdcli.inputs.tables.piece import Piece

CsvPiece = Piece
