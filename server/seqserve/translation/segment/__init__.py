"""From a text to the sentences that a translation model reads, and from its answers back.

`protect` finds what must stay letter for letter, and `lines` hides that in a `MaskedText`.
`splitter` cuts the masked text into spans, and `sentence` writes each span in the form that the
model was trained on, with placeholders for what is hidden.
"""
