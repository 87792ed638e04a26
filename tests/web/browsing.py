"""What a person does with the dashboard."""


def click(page, text):
    """Follow a link or press a button, and wait for the view that it leads to."""
    before = page.url
    page.locator("a, button").get_by_text(text, exact=True).first.click()
    page.wait_for_url(lambda url: url != before)
    page.locator(f"main[data-view='{page.url.partition('#')[2]}']").wait_for()
    assert page.get_by_role("alert").count() == 0


def downloaded(page, name):
    with page.expect_download() as download:
        page.locator(f"a[download='{name}']").click()
    assert download.value.suggested_filename == name
    return download.value.path().read_text()


def drawn(page, name):
    """Return the values of a line in the first plot."""
    script = "(plot, name) => plot.data.find((trace) => trace.name === name).y"
    return page.locator(".plot").first.evaluate(script, name)
