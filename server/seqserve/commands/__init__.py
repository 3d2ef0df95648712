"""The command lines. They run in the front process."""
