"""Reads and writes users' files and folders, for the front and the workers. None imports torch."""
