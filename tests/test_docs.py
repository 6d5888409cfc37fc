import re
import runpy

from support import ROOT, python_path, release

from dormant.hardware.vendors import BUILT_IN


def test_generated_pages_are_up_to_date():
    for name, text in runpy.run_path(ROOT / "docs/generate.py")["pages"]().items():
        assert (ROOT / "docs" / name).read_text() == text, "run `make docs`"


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([^):#]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_readme_shows_real_output(project):
    shown = re.search(r"```console\n.*?\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    command = "imports", "torchao.dtypes.nf4tensor", "--machine", "2xh100"
    output = project.dormant(*command, env=python_path(release("torchao==0.5.0"))).stdout
    for line in shown.replace("    [...]\n", "").splitlines():
        assert line.rpartition("site-packages/")[2] in output


def test_every_vendor_and_its_assumptions_are_documented():
    page = (ROOT / "docs/vendors.md").read_text()
    for vendor in BUILT_IN:
        assert f"| {vendor.name} | `{vendor.kind}` |" in page
        assert vendor.unconfirmed in page
