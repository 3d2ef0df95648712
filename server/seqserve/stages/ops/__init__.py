"""The operators that models are written in.

`base.py` declares them. They are implemented three times: by the compiled CPU kernels in
`kernel_ops.py`, by Triton kernels in `triton/`, and for any device in `torch_ops.py`.
"""
