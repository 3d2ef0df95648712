"""Links a whole text to a catalog: find each reading, weigh its evidence, and choose."""
