from mcdcli.models.probing import at_length as at_length
