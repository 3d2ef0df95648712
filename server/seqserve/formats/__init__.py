"""Readers of users' files and folders, for both sides. None imports torch."""
