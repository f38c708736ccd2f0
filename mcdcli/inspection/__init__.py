"""What a model is, where its dropout sits, and what to type next."""
