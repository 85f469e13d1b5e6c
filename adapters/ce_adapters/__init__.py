"""How models are run: lm-eval back ends."""
