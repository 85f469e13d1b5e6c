"""Standard errors, intervals and paired tests over clusters."""
