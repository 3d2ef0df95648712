"""The operators as Triton kernels. Only a worker on a GPU imports this package."""
