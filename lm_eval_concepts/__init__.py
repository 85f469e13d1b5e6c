"""What a user calls: the ce-eval command."""
