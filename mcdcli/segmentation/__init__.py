"""What is particular to answers for every pixel: where they lie, how large they are, and how they look."""
