"""Real environments that get dormant through PYTHONPATH. tests/field installs it for real."""

import venv

import pytest
from support import ROOT


@pytest.mark.parametrize(
    ("mark", "env", "local", "expected"),
    [
        ("", {"VIRTUAL_ENV": "active"}, True, "own"),
        ("pipx_metadata.json", {"VIRTUAL_ENV": "active", "CONDA_PREFIX": "conda"}, True, "active"),
        ("uv-receipt.toml", {"CONDA_PREFIX": "conda"}, True, "conda"),
        ("uv-receipt.toml", {"CONDA_PREFIX": "conda", "CONDA_DEFAULT_ENV": "base"}, True, ".venv"),
        ("uv-receipt.toml", {"VIRTUAL_ENV": "deleted"}, False, "on-path"),
        (".install_state_v2", {"VIRTUAL_ENV": "own"}, True, ".venv"),
        ("pipx_metadata.json", {"PATH": "own/bin"}, False, "own"),
    ],
)
def test_the_projects_interpreter(project, mark, env, local, expected):
    for name in ["own", "active", "conda", "on-path", *[".venv"] * local]:
        venv.create(project.folder / name, symlinks=True)
    project.write(f"own/{mark or 'nothing'}", "")
    unset = {"VIRTUAL_ENV": "", "CONDA_PREFIX": "", "CONDA_DEFAULT_ENV": ""}
    env = {**unset, "PATH": "own/bin:on-path/bin", "PYTHONPATH": ROOT / "src", **env}
    code = "from dormant.project_python import project_python; print(project_python())"
    done = project.execute(project.folder / "own/bin/python", "-c", code, env=env)
    assert done.stdout == f"{project.folder / expected}/bin/python\n", done.stderr
