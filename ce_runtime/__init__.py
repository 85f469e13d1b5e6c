"""How any model is loaded and run."""
