"""`ce-eval generate`: trees for terms that have none, by NNP-TDGM alone or by a language model with NSS."""
