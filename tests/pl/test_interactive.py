"""The interactive disk, saved as a page and opened in headless Chromium."""

import numpy as np
import pytest
from helpers import refused
from matplotlib.colors import to_hex

import hypercell as hc

pytest.importorskip("anywidget")


@pytest.fixture
def show(page, tmp_path):
    """Open a disk offline, and give a function from its points to the window's."""

    def show(disk):
        disk.save(path := tmp_path / "disk.html")
        page.context.set_offline(True)
        page.goto(path.as_uri())
        settle(page)
        box = page.locator("canvas").bounding_box()
        return lambda x, y: (box["x"] + 300 + 292 * x, box["y"] + 300 - 292 * y)

    return show


def trace(page, *points):
    page.mouse.move(*points[0])
    page.mouse.down()
    for point in points[1:]:
        page.mouse.move(*point)
    page.mouse.up()
    settle(page)


def settle(page):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def picture(page):
    return page.evaluate("document.querySelector('canvas').toDataURL()")


def test_the_saved_page_drags_by_an_isometry_counts_a_lasso_and_resets(page, show, analysed):
    at, start = show(hc.pl.interactive(analysed, "time")), picture(page)
    trace(page, at(0.9, 0.9), at(0.92, 0.88))
    assert picture(page) == start  # that drag was outside the circle
    trace(page, at(0, 0), at(0.5, 0.25))
    page.keyboard.down("Shift")
    trace(page, at(0, -1), at(1, -1), at(1, 0.5), at(0, 0.5))
    page.keyboard.up("Shift")
    x, y = hc.geometry.mobius_add(np.array([0.5, 0.25]), analysed.obsm["X_poincare"]).T
    count = int(page.get_by_text("of 600 cells selected").inner_text().split()[0])
    assert 20 < ((x > 0.01) & (y < 0.49)).sum() <= count <= ((x > -0.01) & (y < 0.51)).sum()
    page.get_by_text("Reset").click()
    settle(page)
    assert picture(page) == start


def test_a_tooltip_stays_inside_names_the_highest_dot_and_users_text_stays_text(page, show, analysed):
    markup = "</script><img src=x onerror=alert(1)>"
    analysed.obs[markup], analysed.obs_names = markup, [f"<b>{i}" for i in range(600)]
    analysed.obs["depth"] = np.where(np.arange(600) == 5, 12419, np.arange(600))
    analysed.obsm["X_poincare"][3:9] = 0.7, -0.7
    page.mouse.move(*show(hc.pl.interactive(analysed, ["depth", markup], hover="gene 2"))(0.7, -0.7))
    tip, disk = page.get_by_role("tooltip"), page.locator("canvas").bounding_box()
    assert tip.inner_text() == f"<b>5\ndepth: 12419\n{markup}: {markup}\ngene 2: {analysed.X[5, 1]:.4g}"
    for start, length in (("x", "width"), ("y", "height")):
        assert tip.bounding_box()[start] + tip.bounding_box()[length] <= disk[start] + disk[length]
    assert page.locator("img, b").count() == 0


def test_a_long_legend_has_a_title_distinct_colours_and_missing_values_and_fits_the_window(page, show, analysed):
    analysed.obs["kind"] = [f"a rather long name of a type {i % 120}" if i else None for i in range(600)]
    show(disk := hc.pl.interactive(analysed, "kind"))
    assert len({color for _, color in disk.legend}) == 121
    assert page.get_by_text("kind", exact=True).count() == page.get_by_text("NA", exact=True).count() == 1
    assert page.evaluate("document.documentElement.scrollWidth") <= 800


def test_an_infinite_value_takes_the_top_colour_and_leaves_the_scale_alone(analysed):
    plain = hc.pl.interactive(analysed, "time")
    analysed.obs["time"] = np.where(np.arange(600) == 0, np.inf, analysed.obs["time"])
    disk = hc.pl.interactive(analysed, "time")
    assert (disk.legend, disk.colors[4:]) == (plain.legend, plain.colors[4:])
    assert to_hex(np.array(list(disk.colors[:3])) / 255) == disk.legend[0][1]


def test_a_ball_is_refused(analysed):
    hc.tl.poincare_map(analysed, 3)
    with refused(analysed, "2-D map"):
        hc.pl.interactive(analysed)
