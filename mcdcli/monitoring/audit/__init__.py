"""`audit`: is a policy's promise still true? It reads results and labels, and runs no model."""
