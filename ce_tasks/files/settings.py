"""The one reader of users' YAML files."""

from pathlib import Path
from typing import Any

import yaml

from ce_tasks.errors import InputError


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        """YAML would keep the last of two lines with one key, which is what a forgotten dash gives."""
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_settings(path: Path) -> dict[str, Any]:
    try:
        with path.expanduser().open("rb") as file:
            settings = yaml.load(file, _Loader)
    except (OSError, yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    if not isinstance(settings, dict):
        raise InputError(f"{path} must have lines of the form `setting: value`")
    return settings
