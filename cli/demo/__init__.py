"""`demo`: five agents are trained on simulated markets, and the real daemon then rehearses three months with them."""
