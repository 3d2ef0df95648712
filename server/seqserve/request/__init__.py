"""What a caller sends and gets back, whichever protocol carries it. Only the front uses this."""
