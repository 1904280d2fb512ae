"""ResidualTS. docs/residual-ts.md proves each step, under the numbers used here."""
