"""Tests that come from settings, and not from a file."""

from collections.abc import Callable
from typing import Any

import pytest

from ..errors import DormantError
from . import assert_import_clean


class Check(pytest.Item):
    def __init__(self, *, check: Callable[[], None], **options: Any) -> None:
        super().__init__(**options)
        self.check = check

    @classmethod
    def of(cls, session: pytest.Session, name: str, check: Callable[[], None]) -> "Check":
        item = cls.from_parent(session, name=name, nodeid=f"dormant::{name}", check=check)
        session.ihook.pytest_itemcollected(item=item)
        return item

    def runtest(self) -> None:
        self.check()

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, (AssertionError, DormantError)):
            return str(excinfo.value)  # the report says it all
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Any, None, str]:
        return self.path, None, self.name


def import_check(session: pytest.Session, entry: str) -> Check:
    """`pkg.*` stands for the package with all its submodules."""
    module, recursive = entry.removesuffix(".*"), entry.endswith(".*")
    name = f"import_clean[{entry}]"
    return Check.of(session, name, lambda: assert_import_clean(module, recursive=recursive))
