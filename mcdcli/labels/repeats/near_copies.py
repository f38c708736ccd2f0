from mcdcli.labels.copies import near_copies as near_copies
