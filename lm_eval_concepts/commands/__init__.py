"""One module for each ce-eval command."""
