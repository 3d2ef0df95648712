"""The child's side of the supervisor: what runs in a template or a worker, around its stage."""
