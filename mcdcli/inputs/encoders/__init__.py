"""From what a reader found to the tensor of one of the model's inputs."""
