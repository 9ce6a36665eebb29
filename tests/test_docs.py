"""Checks the examples, case ids and links of the manual."""

import re

import pytest

from mmacheck.engine import select
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_each_listed_iree_bug_is_in_the_regressions_suite():
    text = (ROOT / "docs" / "iree-bugs.md").read_text()
    text = re.sub(r"(?s)\n## Slower kernels.*?(?=\n## |$)", "", text)  # These cases pass.
    listed = set(
        re.findall(
            r"`((?:matmul|generic|conv|conv_generic|attention|grouped|grouped_op)-\S+)`", text
        )
    )
    assert len(listed) > 20
    assert listed <= {each.case.id for each in select(["regressions"]).cases}


@pytest.mark.parametrize("page", ["README.md", "docs/suites.md", "docs/knobs.md"])
def test_the_example_suite_expands(page, tmp_path):
    example = re.search(r"```yaml\n(.*?)```", (ROOT / page).read_text(), re.S)[1]
    (tmp_path / "suite.yaml").write_text(example)
    assert any(each.case.pin for each in select([str(tmp_path / "suite.yaml")]).cases)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for name, anchor in re.findall(r"]\(([\w/.-]*)(?:#([\w-]+))?\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / (name or page.name)).read_text(), re.M)
        anchors = {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}
        assert not anchor or anchor in anchors, f"{name}#{anchor}"
