"""The README's commands run, and the documentation's links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = [
    shlex.split(line, comments=True)
    for block in re.findall(r"```sh\n(.*?)```", PAGES[0].read_text(), re.DOTALL)
    for line in block.splitlines()
]


@pytest.mark.parametrize("command", [c for c in COMMANDS if c[0] == "hushgrid"], ids=lambda c: c[1])
def test_a_command_in_the_readme_runs(hushgrid, tmp_path, command):
    (tmp_path / "examples").symlink_to(ROOT / "examples")

    assert hushgrid(*command[1:], cwd=tmp_path).stdout


def test_the_readmes_other_commands_are_those_that_ci_runs():
    assert [" ".join(command) for command in COMMANDS if command[0] != "hushgrid"] == [
        "make run",
        "make test",
        "docker compose up -d --wait",
        "docker compose exec operator hushgrid token operator",
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
