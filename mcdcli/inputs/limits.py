"""Bounds that lie above real use, and keep one absurd file from exhausting memory."""

MAX_PIXELS = 150_000_000
MAX_ROW_BYTES = 8 << 20
MAX_COLUMNS = 200_000
MAX_ITEM_VALUES = 150_000_000  # of an array
MAX_WORKBOOK_BYTES = 256 << 20  # unpacked
