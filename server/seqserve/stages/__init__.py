"""All that runs in a worker, from loading a model to stepping its jobs."""
