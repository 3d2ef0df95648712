"""A transformer's weights and layers, over the operators. Both stages build on them."""
