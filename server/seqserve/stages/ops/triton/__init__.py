"""The operators as Triton kernels, for a GPU. Only a worker on one imports these."""
