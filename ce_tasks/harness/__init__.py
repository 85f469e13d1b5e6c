"""What all our lm-eval tasks share: the base task, options, prompt layout and reading answers."""
