"""Factor formulas: their language, the engine that computes them, and the figures that judge them."""
