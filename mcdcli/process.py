"""Whether mcdcli is the whole process, as the command is. Only then may it tune what other code shares."""

owned = False
