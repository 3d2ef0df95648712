"""The operators that models are written in: compiled kernels on a CPU, and torch anywhere."""
