"""From a request's parameters to the way that it will run."""
