"""Model files, opened as networks whose dropout masks are inputs."""
