"""The architectures, each defined once over the operators."""
