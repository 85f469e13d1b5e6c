"""Scoring and greedy decoding that run each shared prefix once."""
