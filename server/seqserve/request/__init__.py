"""What a caller sends and gets back, whichever protocol carries it. Front only."""
