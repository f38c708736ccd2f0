from mcdcli.inputs.encoding.flags import FILLS_GAPS as FILLS_GAPS
from mcdcli.inputs.encoding.flags import check_input_names as check_input_names
from mcdcli.inputs.encoding.flags import fills_gaps as fills_gaps
