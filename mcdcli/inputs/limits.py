from mcdcli.inputs.signatures import MAX_COLUMNS as MAX_COLUMNS
from mcdcli.inputs.signatures import MAX_PIXELS as MAX_PIXELS
from mcdcli.inputs.signatures import MAX_ROW_BYTES as MAX_ROW_BYTES
from mcdcli.inputs.signatures import MAX_WORKBOOK_BYTES as MAX_WORKBOOK_BYTES
