from mcdcli.inputs.encoding.rows import Feeding as Feeding
