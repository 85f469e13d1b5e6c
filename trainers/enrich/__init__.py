"""Teaches a model new senses of words: `python -m trainers.enrich`."""
