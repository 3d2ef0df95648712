"""`seqserve train` turns labelled rows into a model folder that is ready to serve.

The rows go through the server's own pipeline as far as the model's input, so that training sees
what serving will send. A process of its own then trains, since this one imports no torch.
"""
