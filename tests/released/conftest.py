import shutil

import pytest
from released.stored import ENVIRON, FIRST


@pytest.fixture
def project(project):
    """With the stored programs in it."""
    shutil.copytree(FIRST / "project", project.folder, dirs_exist_ok=True)
    project.environ.update(ENVIRON)
    return project
