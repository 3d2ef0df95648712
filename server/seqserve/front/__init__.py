"""The front process: from a parsed request to its predictions, with no protocol and no server."""
