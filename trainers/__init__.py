"""How models are changed."""
