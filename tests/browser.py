"""JupyterLab on loopback, in headless Chromium, and what to do with each widget there."""

import csv
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from tests.parts import needs

expect.set_options(timeout=180_000)
SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},  # draw the cells that are out of view
    "apputils-extension/notification": {"fetchNews": "false"},
}
MARKUP = "<img src=x onerror=\"document.title='ran'\"><b>$x^$"


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    needs(program, "Chromium or Chrome on the PATH")
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
        browser = playwright.chromium.launch(executable_path=program, args=flags)
        yield browser.new_page(viewport={"width": 1200, "height": 1400})
        browser.close()


@contextmanager
def jupyterlab(folder, *flags, python=sys.executable):
    """Serve a folder. Gives the server's process, and a function from a path to its address."""
    home = Path(folder, ".settings")
    for name, values in SETTINGS.items():
        path = home / f"lab/user-settings/@jupyterlab/{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(values))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port, token = probe.getsockname()[1], secrets.token_hex()
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}"),
        *(f"--IdentityProvider.token={token}", "--LabApp.expose_app_in_browser=True"),
        *("--LabApp.news_url=None", "--LabApp.extension_manager=readonly"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    env = os.environ | {f"JUPYTER_{name}_DIR": str(home) for name in ("CONFIG", "RUNTIME")}
    env["PATH"] = f"{Path(python).parent}{os.pathsep}{env['PATH']}"
    with (home / "log").open("w") as log:
        command = [python, "-m", "jupyterlab", *options, *flags]
        server = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log)
    try:
        while "is running at" not in (home / "log").read_text():
            assert server.poll() is None, (home / "log").read_text()
            time.sleep(0.1)
        yield server, lambda path: f"http://127.0.0.1:{port}/{path}?token={token}"
    finally:
        server.terminate()
        server.wait(60)


def run_all(page, name):
    """Open a notebook in the JupyterLab that the page shows, and run it. Gives its element."""
    page.wait_for_function(
        "() => window.jupyterapp?.commands.hasCommand('notebook:run-all-cells')", timeout=120_000
    )
    identifier = page.evaluate(
        """async path => {
            await jupyterapp.restored;
            const panel = await jupyterapp.commands.execute('docmanager:open', {path});
            await panel.sessionContext.ready;
            await panel.sessionContext.session.kernel.info;
            jupyterapp.shell.activateById(panel.id);
            while (jupyterapp.shell.currentWidget !== panel)
                await new Promise(resume => setTimeout(resume, 50));
            await jupyterapp.commands.execute('notebook:run-all-cells');
            return panel.id;
        }""",
        name,
    )
    notebook = page.locator(f"[id='{identifier}']")
    assert not notebook.locator(
        "[data-mime-type='application/vnd.jupyter.stderr']"
    ).all_inner_texts()
    return notebook


class Widget:
    def __init__(self, element):
        self.element = element
        self.summary, self.prompt = element.locator(".summary"), element.locator(".prompt")

    def type(self, name, text):
        box = self.element.get_by_label(name, exact=True)
        box.fill(text)
        box.press("Enter")

    def choose(self, name, **option):
        self.element.get_by_label(name, exact=True).select_option(**option)

    def slide(self, share):
        """Drag the slider to a share of its length."""
        handle = self.element.locator(".noUi-handle")
        handle.hover()
        box, mouse = self.element.locator(".noUi-base").bounding_box(), self.element.page.mouse
        mouse.down()
        mouse.move(box["x"] + share * box["width"], box["y"], steps=3)
        mouse.up()

    @contextmanager
    def changing(self):
        """What is done inside must change the summary and the picture."""
        text, picture = self.summary.inner_text(), self.element.locator("img").get_attribute("src")
        yield
        expect(self.summary).not_to_have_text(text)
        assert self.element.locator("img").get_attribute("src") != picture

    def photograph(self, name):
        """Set CALIBKIT_SCREENSHOTS to a folder, to look at each widget."""
        if folder := os.environ.get("CALIBKIT_SCREENSHOTS"):
            self.element.screenshot(path=Path(folder, f"{name}.png"))


def count(widget, before):
    return int(widget.summary.inner_text().split(before)[0].split()[-1])


def prompt_explorer(widget, folder):
    expect(widget.summary).to_have_text("Prediction: Positive")
    with widget.changing():
        widget.type("Input", "A terrible, boring waste of time.")
    expect(widget.summary).to_have_text("Prediction: Negative")
    widget.photograph("prompt_explorer")
    widget.type("Label words", "good, good")
    expect(widget.summary).to_contain_text("have the same word")
    widget.type("Label words", "")
    widget.type("Input", MARKUP)
    expect(widget.prompt).to_contain_text(MARKUP)
    assert widget.element.locator("b, img[src=x]").count() == 0
    widget.slide(0)
    expect(widget.prompt).not_to_contain_text("terrific cast")
    widget.choose("Task", label="Birthplace")
    expect(widget.prompt).to_contain_text("was born in")


def example_explorer(widget, folder):
    expect(widget.summary).to_contain_text("of 24 model-written reviews right")
    with widget.changing():
        widget.choose("Order", label="ADBC")
    expect(widget.prompt).to_contain_text(
        "terrific cast.\nSentiment: Positive\n\nReview: Beautifully"
    )
    widget.photograph("example_explorer")
    widget.choose("Example A", index=5)
    expect(widget.prompt).to_contain_text("Loud, messy")
    widget.choose("Format", index=11)
    expect(widget.prompt).to_contain_text("I hated the movie.")


def pattern_explorer(widget, folder):
    before = count(widget, " are called")
    with widget.changing():
        widget.choose("Last label", label="Negative")
    assert count(widget, " are called") < before
    widget.photograph("pattern_explorer")


def threshold_explorer(widget, folder):
    before = count(widget, " are called")
    with widget.changing():
        widget.slide(0.96)
    assert count(widget, " are called") < before
    widget.photograph("threshold_explorer")
    with widget.changing():
        widget.choose("Examples' labels", label="NNNN")


def calibration_explorer(widget, folder):
    widget.photograph("calibration_explorer")
    with widget.changing():
        widget.type("Content-free input", "A wonderful masterpiece!")
    with widget.changing():
        widget.element.get_by_label("Calibrate").uncheck()
    expect(widget.summary).to_contain_text("W = diag(1.00, 1.00)")
    widget.type("Content-free input", "long " * 5000)
    expect(widget.summary).to_contain_text("Type at most")
    widget.type("Content-free input", "")
    expect(widget.summary).to_contain_text("of 40 model-written")


def fact_explorer(widget, folder):
    with widget.changing():
        widget.type("Subject", "Victor Hugo")
    expect(widget.prompt).to_contain_text("Victor Hugo was born in")
    widget.photograph("fact_explorer")
    widget.slide(0)
    expect(widget.prompt).to_have_text("Victor Hugo was born in")


def grid_explorer(widget, folder):
    with widget.changing():
        widget.choose("Task", label="cb")
    expect(widget.summary).to_contain_text("56 test rows")
    widget.photograph("grid_explorer")
    with widget.changing():
        widget.choose("Model", label="gpt2")
    widget.choose("Method", label="none")
    expect(widget.prompt).not_to_contain_text("contextual")


def mix_explorer(widget, folder):
    expect(widget.summary).to_contain_text("about 50% negative")
    with widget.changing():
        widget.slide(1)
    expect(widget.summary).to_contain_text("about 95% negative")
    widget.photograph("mix_explorer")
    with widget.changing():
        widget.choose("Model", label="gpt2")


def table_panel(widget, folder):
    def press(name):
        widget.element.get_by_role("button", name=name).click()

    def download():
        with widget.element.page.expect_download() as started:
            widget.element.get_by_role("link").click()
        started.value.save_as(folder / started.value.suggested_filename)
        return folder / started.value.suggested_filename

    expect(widget.summary).to_contain_text("tickets.csv has 30 rows")
    rows = "no;note;mood\n007;Lovely day;1\n008;Awful day;0\n009;So happy;1\n"
    rows += f"010;So sad;0\n011;={MARKUP};\n"
    (folder / "mine.csv").write_text(rows)
    with widget.element.page.expect_file_chooser() as chooser:
        press("Upload")
    chooser.value.set_files(folder / "mine.csv")
    expect(widget.summary).to_contain_text("mine.csv has 5 rows")
    widget.choose("Text column", label="note")
    widget.type("Labels", "0=<i>sad</i>,1=happy")
    press("Preview")
    expect(widget.prompt).to_contain_text("Text: So sad\nLabel: <i>sad</i>")
    press("Classify")
    with download().open(encoding="utf-8-sig") as file:
        last = list(csv.DictReader(file))[-1]
    assert (last["no"], last["note"]) == ("011", f"'={MARKUP}") and last["predicted"] in ("0", "1")
    expect(widget.prompt).to_contain_text("--text-column note")
    expect(widget.prompt).to_contain_text("--model HuggingFaceTB/SmolLM2-135M")
    widget.photograph("table_panel")
    press("Diagnose")
    expect(widget.summary).to_contain_text("too few to tell")
    report, requests = widget.element.page.context.browser.new_page(), []
    report.on("request", lambda request: requests.append(request.url))
    report.goto(download().as_uri())
    expect(report.locator("pre")).to_contain_text("<i>sad</i>")
    assert report.locator("i").count() == 0 and len(requests) == 1
    assert report.locator("img").evaluate("image => image.naturalWidth") > 0
    Widget(report.locator("body")).photograph("report")
    report.close()


WIDGETS = {
    "01_in_context_learning": [prompt_explorer],
    "02_prompt_sensitivity": [example_explorer],
    "03_bias_diagnosis": [pattern_explorer, threshold_explorer],
    "04_contextual_calibration": [calibration_explorer],
    "05_generation_tasks": [fact_explorer],
    "06_reproducing_the_paper": [grid_explorer],
    "07_beyond_the_paper": [mix_explorer],
    "08_your_own_data": [table_panel],
}
