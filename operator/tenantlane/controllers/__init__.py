"""The operator's controllers, and the wiring that runs them."""
