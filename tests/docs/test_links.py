import re
from itertools import pairwise
from urllib.parse import unquote, urlsplit

import pytest
from manual import PAGES, ROOT, spans, tokens


def links(page):
    """Each relative link or image, as its file and its anchor."""
    for span in spans(page):
        if span.type in ("link_open", "image"):
            url = urlsplit(span.attrs.get("href") or span.attrs["src"])
            if not url.scheme:
                yield (page.parent / unquote(url.path or page.name)).resolve(), url.fragment


def anchors(page):
    titles = [text.content for tag, text in pairwise(tokens(page)) if tag.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("name", PAGES)
def test_links_and_anchors_resolve(name):
    broken = [
        f"{path.name}#{anchor}".rstrip("#")
        for path, anchor in links(PAGES[name])
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert not broken


def test_the_readme_leads_to_every_page():
    linked = {path for path, _ in links(ROOT / "README.md")}
    assert {name for name, page in PAGES.items() if page.resolve() not in linked} == {"README.md"}
