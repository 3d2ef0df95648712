"""genienlp's rules for requests and answers. Front only."""
