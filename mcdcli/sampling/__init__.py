"""Models, masks and statistics put together: from tensors to figures and a verdict."""
