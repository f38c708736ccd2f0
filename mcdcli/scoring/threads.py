from mcdcli.scoring.shards import map_in_order as map_in_order
