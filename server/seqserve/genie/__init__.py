"""genienlp's model folders, text rules and command line."""
