"""`seqserve predict --ray` cuts the input into parts, and Ray Data answers each into its own file.

`command.py` has the driver's flow. It plans the `job`, claims the output `folder`, and has the
`cluster` run the `tasks`.
"""
