"""The protocols, each a thin adapter onto the front's one Service."""
