"""Guesses at the next tokens. The model checks every guess, so a bad one costs only time."""
