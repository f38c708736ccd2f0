"""From the cells of a table, stored arrays or pictures to a tensor for each of the model's inputs."""
