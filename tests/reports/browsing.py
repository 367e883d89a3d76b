"""Reads what a page shows."""


def current(page):
    """The tag of the line that has been gone to, which must be in sight and have the focus."""
    row = page.locator("#listing tr[aria-current]:focus")
    assert 50 < row.bounding_box()["y"] < 780
    return row.inner_text().rpartition("# ")[2].strip()


def column(page, table, title):
    titles = page.locator(f"#{table} th").all_inner_texts()
    return page.locator(f"#{table} td:nth-child({titles.index(title) + 1})").all_inner_texts()
