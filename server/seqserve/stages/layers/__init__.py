"""A transformer's weights and layers, written over the operators. Both stages build on them."""
