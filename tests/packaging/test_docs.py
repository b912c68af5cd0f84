import re

from settings_page import render_settings_page

from support.real_logs import REPOSITORY_ROOT


def test_settings_page_matches_the_declarations():
    assert (REPOSITORY_ROOT / "docs/settings.md").read_text() == render_settings_page(), (
        "run scripts/settings_page.py > docs/settings.md"
    )


def test_relative_links_and_anchors_resolve():
    for page in [REPOSITORY_ROOT / "README.md", *(REPOSITORY_ROOT / "docs").glob("*.md")]:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
