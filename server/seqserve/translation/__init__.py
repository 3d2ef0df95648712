"""From a text to what a translator reads, and from what it writes to an answer. No I/O."""
