"""What differs on a GPU: choosing it, the size of a call, and tensors that stay there."""
