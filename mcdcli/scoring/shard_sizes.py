from mcdcli.scoring.shards import shard_size as shard_size
