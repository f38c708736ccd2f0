from mcdcli.models.calls import last_line as last_line
from mcdcli.models.probing import ShapeRefusedError as ShapeRefusedError
from mcdcli.models.probing import agree as agree
from mcdcli.models.probing import trial_masks as trial_masks
