# The default model on a CPU.
image: seqserve:cpu
