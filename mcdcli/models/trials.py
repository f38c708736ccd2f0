from mcdcli.models.probing import TRIAL_LENGTH as TRIAL_LENGTH
from mcdcli.models.probing import trial_of as trial_of
