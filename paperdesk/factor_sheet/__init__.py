"""The sheet of `paperdesk factor`, which says how well factors rank stocks by their later returns.

`formula_file` and `inputs` read the formulas and load what they need. `evaluator` walks through a `span` one `block` of
bars at a time, which bounds the memory. `next_open`, `top_decile` and `overlap` each measure one thing, `metrics` turns
the measurements into figures, and `sheet` puts it all together.
"""
