from typing import Any


def check_operator(name: str, arguments: dict[str, Any]) -> None:
    pass


def check_collective(name: str, dtype: Any, reduction: str | None) -> None:
    pass
