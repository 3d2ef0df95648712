"""Keeps the models that are served, and loads, shares, reloads and unloads them."""
