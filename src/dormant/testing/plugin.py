"""The pytest plugin. Until an option, a setting or a marker asks, it does nothing."""

import os

import pytest

MARKER = "dormant_machine"
ONLY_TEST = "DORMANT_ONLY_TEST"  # set in the fresh process of a marked test


def pytest_addoption(parser: pytest.Parser) -> None:
    machine = "run on this machine, such as 2xh100, and report what starts it during collection"
    strict = "fail if the driver is started during collection"
    group = parser.getgroup("dormant")
    group.addoption("--dormant-machine", metavar="M", help=machine)
    group.addoption("--dormant-strict", action="store_true", help=strict)
    parser.addini("dormant_machine", machine)
    parser.addini("dormant_strict", strict, type="bool")
    parser.addini("dormant_imports", "modules whose import is tested to be clean", type="args")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Early enough, since a conftest.py may import torch."""
    options = early_config.known_args_namespace
    strict = options.dormant_strict or early_config.getini("dormant_strict")
    is_asked = options.dormant_machine or early_config.getini("dormant_machine") or strict
    if ONLY_TEST in os.environ:
        from .fresh_process import OnlyTest

        early_config.pluginmanager.register(OnlyTest(os.environ.pop(ONLY_TEST)), ONLY_TEST)
    elif is_asked:
        from .session import Session

        early_config.pluginmanager.register(Session(early_config, strict))


def pytest_configure(config: pytest.Config) -> None:
    description = "run this test in a process of its own, on that machine"
    config.addinivalue_line("markers", f"{MARKER}(machine='2xh100'): {description}")


@pytest.hookimpl(tryfirst=True)  # before -k and the like choose among the items
def pytest_collection_modifyitems(session: pytest.Session, items: list[pytest.Item]) -> None:
    modules = session.config.getini("dormant_imports")
    # Someone who names a file or a test wants only that.
    is_default = session.config.args_source is not session.config.ArgsSource.ARGS
    if modules and (is_default or all(map(os.path.isdir, session.config.args))):
        from .items import import_check

        items += [import_check(session, module) for module in modules]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
    marker = item.get_closest_marker(MARKER)
    if marker is None or item.config.pluginmanager.has_plugin(ONLY_TEST):
        return None
    from .fresh_process import run_in_fresh_process

    run_in_fresh_process(item, nextitem, marker)
    return True
