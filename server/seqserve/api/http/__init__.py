"""The REST listener, and what every route shares."""
