"""Where derived files go."""

import os
from pathlib import Path

import platformdirs


def default_dir() -> Path:
    return platformdirs.user_cache_path("lm-eval-concepts")


def cache_dir() -> Path:
    """It is set separately from CE_DATA_DIR, which may be read-only."""
    return Path(os.environ.get("CE_CACHE_DIR") or default_dir()).expanduser()
