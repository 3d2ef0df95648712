"""A writer for each output format. `base.py` has their interface, and `choose.py` picks one."""
