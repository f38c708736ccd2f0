"""Which of a table's columns feed each of the model's inputs, and how their cells become tensors."""
