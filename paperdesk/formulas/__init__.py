"""Factor formulas such as `Corr(close, Log(volume), 20)`: their language and their computation.

`parser` reads a formula from text, and `grammar` samples random ones. `engine` computes them over a panel, as a
`program` of the SIMD kernels that `operators` lists, and `factor_sheet` scores the values against later returns.

To add an operator, name it in `language.OPERATORS` and implement it as the docstring of `operators` describes.
"""
