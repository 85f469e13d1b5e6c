"""What is measured. Every Python start imports this file, so it imports nothing."""
