import pytest

pytest_plugins = ["pytester"]
pytest.register_assert_rewrite("support")


def pytest_addoption(parser):
    parser.addoption("--hardware", action="store_true", help="run the scenarios on real GPUs")


@pytest.fixture
def project(tmp_path):
    from support import Project

    return Project(tmp_path)
