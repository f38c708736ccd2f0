"""TorchScript and .pt2 files. Both become one flat TorchScript graph, which is then edited."""
