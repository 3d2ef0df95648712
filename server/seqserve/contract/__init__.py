"""What crosses between the front and a worker. Standard library only."""
