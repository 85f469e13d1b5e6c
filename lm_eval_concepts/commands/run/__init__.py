"""`ce-eval run`: evaluates the models of a config, and builds their leaderboard."""
