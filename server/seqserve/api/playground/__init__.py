"""A page to try the models in."""
