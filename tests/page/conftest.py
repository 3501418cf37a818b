import pytest
from browser import chromium

from laneprobe.cli.main import main


@pytest.fixture(scope="module")
def tab():
    """Each new one costs a process. It must not outlive the module: Playwright runs an event loop in this thread."""
    with chromium() as browser:
        tab = browser.new_page()
        tab.set_default_timeout(20_000)
        yield tab


@pytest.fixture
def show(tab, tmp_path):
    """Opens a page, or the page of a profile. The test fails if the browser complains or makes any request."""
    complaints, opened = [], set()

    def show(path, *flags, view="", width=1280, height=720, scheme="light"):
        if path.suffix != ".html":
            profile, path = path, tmp_path / f"{len(opened)}.html"
            assert main(["report", str(profile), "-l", str(path), *flags]) in (0, 1)
        opened.add(path.as_uri())
        tab.set_viewport_size({"width": width, "height": height})
        tab.emulate_media(color_scheme=scheme)
        tab.goto("about:blank")
        tab.goto(f"{path.as_uri()}#{view}")
        return tab

    listeners = {
        "console": lambda message: complaints.append(message.text),
        "pageerror": lambda error: complaints.append(error.stack),
        "dialog": lambda dialog: (complaints.append("a dialog"), dialog.dismiss()),
        "request": lambda request: request.url in opened or complaints.append(f"a request for {request.url}"),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield show
    tab.title()
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not complaints
