"""From a caller's text to the ids that the encoder gets."""
