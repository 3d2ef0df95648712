"""Word alignment, from the model's own cross-attention.

`heads` chooses the attention heads that align well, and `attention` reads them for one answer.
`alignment` turns that into links between words, and `projection` uses the links to put a sentence's
terms and tags into its translation.
"""
