"""Folders, images, tables and labels."""
