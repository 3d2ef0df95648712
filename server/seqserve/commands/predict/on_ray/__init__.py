"""`seqserve predict --ray`: Ray Data runs the parts of a job, and each becomes a file."""
