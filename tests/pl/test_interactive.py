"""The interactive disk's script runs in headless Chromium, on the state that the widget would send."""

import os
import shutil

import numpy as np
import pytest
from helpers import refused

import hypercell as hc

pytest.importorskip("anywidget")
playwright = pytest.importorskip("playwright.sync_api")

MOUNT = """async ([script, state, buffers]) => {
  for (const [name, bytes] of Object.entries(buffers)) state[name] = new DataView(Uint8Array.from(bytes).buffer);
  const listeners = {};
  const model = {
    get: (name) => state[name],
    set: (name, value) => { state[name] = value; listeners[`change:${name}`](); },
    on: (event, listener) => (listeners[event] = listener),
    save_changes: () => (window.sent = Array.from(new Uint8Array(state.lassoed.buffer))),
  };
  document.body.style.margin = 0;
  (await import(URL.createObjectURL(new Blob([script], { type: "text/javascript" })))).default.render({ model, el:
  document.body });
}"""
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("HYPERCELL_REQUIRE_DATA") else pytest.skip)("there is no chromium on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=FLAGS).new_page()


def mount(page, disk):
    state = {name: getattr(disk, name) for name in ("columns", "names", "legend", "pixels")}
    buffers = {name: list(getattr(disk, name)) for name in ("points", "colors", "order", "values", "lassoed")}
    page.evaluate(MOUNT, [disk.get_state()["_esm"], state, buffers])


def on_screen(points):
    return (300 + 292 * np.asarray(points) * [1, -1]).tolist()


def trace(page, *points):
    page.mouse.move(*on_screen(points[0]))
    page.mouse.down()
    for point in points[1:]:
        page.mouse.move(*on_screen(point))
    page.mouse.up()


def settle(page):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def test_dragging_is_an_isometry_and_a_lasso_comes_back_to_python(page, analysed):
    mount(page, disk := hc.pl.interactive(analysed, "time"))
    trace(page, (0, 0), (0.5, 0.25))
    settle(page)
    page.keyboard.down("Shift")
    trace(page, (0, -1), (1, -1), (1, 0.5), (0, 0.5))
    disk.set_state({"lassoed": bytes(page.evaluate("window.sent"))})
    x, y = hc.geometry.mobius_add(np.array([0.5, 0.25]), analysed.obsm["X_poincare"]).T
    clear = (np.abs(x) > 0.01) & (np.abs(y - 0.5) > 0.01)
    assert 20 < disk.selection.sum() < 580
    assert (disk.selection == ((x > 0) & (y < 0.5)))[clear].all()


def test_hovering_shows_a_cells_values_and_users_text_stays_text(page, analysed):
    markup = "<img src=x onerror=alert(1)>"
    analysed.obs[markup], analysed.obs_names = markup, [f"<b>{i}" for i in range(600)]
    analysed.obsm["X_poincare"][5] = 0.0, 0.99
    mount(page, hc.pl.interactive(analysed, markup, hover="gene 2"))
    settle(page)
    page.mouse.move(*on_screen((0, 0.99)))
    assert f"<b>5\n{markup}: {markup}\ngene 2: {analysed.X[5, 1]:.4g}" in page.inner_text("body")
    assert page.locator("img, b").count() == 0


def test_a_ball_is_refused(analysed):
    hc.tl.poincare_map(analysed, 3)
    with refused(analysed, "2-D map"):
        hc.pl.interactive(analysed)
