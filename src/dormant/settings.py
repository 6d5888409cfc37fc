"""The table [tool.dormant] in the nearest pyproject.toml."""

import sys
from pathlib import Path
from typing import Any

from .errors import DormantError, unknown

TEXTS = (list, "a list of strings")
TYPES: dict[str, tuple[Any, str]] = {
    "machine": (str, "a string"),
    "select": TEXTS,
    "ignore": TEXTS,
    "allow-package": TEXTS,
    "exclude": TEXTS,
    "strict": (bool, "true or false"),
}


def _parse(path: Path) -> Any:
    try:
        text = path.read_text(encoding="utf-8-sig")
        if "dormant" not in text:
            return None
        if sys.version_info >= (3, 11):
            import tomllib
        else:
            import tomli as tomllib
        return tomllib.loads(text).get("tool", {}).get("dormant")
    except (OSError, ValueError, AttributeError) as error:
        raise DormantError(f"cannot read {path}: {error}") from error


def load_settings() -> dict[str, Any]:
    here = Path.cwd()
    for path in (folder / "pyproject.toml" for folder in (here, *here.parents)):
        if path.is_file() and (table := _parse(path)) is not None:
            return _checked(table, path)
    return {}


def _checked(table: Any, path: Path) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise DormantError(f"{path}: tool.dormant must be a table")
    for key, value in table.items():
        if key not in TYPES:
            raise DormantError(f"{path}: {unknown('setting', key, TYPES)}")
        kind, wanted = TYPES[key]
        items = value if isinstance(value, list) else ()
        if not isinstance(value, kind) or not all(isinstance(item, str) for item in items):
            raise DormantError(f"{path}: tool.dormant.{key} must be {wanted}, not {value!r}")
    return table
