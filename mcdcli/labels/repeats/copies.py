from mcdcli.labels.copies import beyond_chance as beyond_chance
