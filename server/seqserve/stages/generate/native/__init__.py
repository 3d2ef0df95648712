"""Our own decoder for T5 and BART."""
