"""`seqserve drill`: starts a private server, keeps it under load, and injects each fault in turn.

`target.py` starts and calls the server in `server.py`, `traffic.py` is the load, `scenarios.py` has
the faults, and `command.py` runs them and prints the table.
"""
