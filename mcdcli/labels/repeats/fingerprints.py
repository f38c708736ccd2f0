from mcdcli.labels.copies import overlaps as overlaps
from mcdcli.labels.copies import sketch_of as sketch_of
