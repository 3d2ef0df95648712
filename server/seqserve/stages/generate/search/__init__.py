"""From logits to outputs. These say what to choose, and an operator chooses for all at once."""
