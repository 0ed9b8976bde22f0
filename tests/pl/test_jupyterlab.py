"""The interactive disk in a real JupyterLab, with a real kernel."""

import json
import os
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

import hypercell as hc

pytest.importorskip("jupyterlab")
nbformat, expect = pytest.importorskip("nbformat"), pytest.importorskip("playwright.sync_api").expect

SHOW = "import anndata, json, hypercell as hc\n(disk := hc.pl.interactive(anndata.read_h5ad('cells.h5ad'), 'branch'))"
READ = "json.dump([disk.selection.tolist(), disk.view], open('found.json', 'w')); print('written', 1 + 1)"
WAIT = 120_000


@pytest.fixture
def lab(tmp_path, analysed):
    """Serve a notebook of two cells, and give its address."""
    analysed.write_h5ad(tmp_path / "cells.h5ad")
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code) for code in (SHOW, READ)])
    notebook.metadata["kernelspec"] = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, tmp_path / "disk.ipynb")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}", "--IdentityProvider.token=test"]
    options += ["--expose-app-in-browser", "--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    folders = {f"JUPYTER_{kind}_DIR": str(tmp_path / kind) for kind in ("CONFIG", "DATA", "RUNTIME")}
    folders |= {"PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]}
    server = subprocess.Popen([sys.executable, "-m", "jupyterlab", *options], cwd=tmp_path, env=os.environ | folders)
    for _ in range(600):
        with socket.socket() as probe:
            if not probe.connect_ex(("127.0.0.1", port)):
                break
        time.sleep(0.1)
    yield f"http://127.0.0.1:{port}/lab/tree/disk.ipynb?token=test"
    server.terminate()
    server.wait()


def test_a_lasso_and_a_dragged_view_reach_the_next_cell_and_outlive_the_page_and_the_kernel(
    page, lab, analysed, tmp_path
):
    def command(name):
        page.evaluate("(name) => window.jupyterapp.commands.execute(name).then(() => null)", name)

    def trace(*points):
        box = canvas.bounding_box()
        for turn, (x, y) in enumerate(points):
            page.mouse.move(*(box[k] + box["width"] * (300 + 292 * v) / 600 for k, v in (("x", x), ("y", -y))))
            if not turn:
                page.mouse.down()
        page.mouse.up()

    def picture():
        page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        return canvas.evaluate("(canvas) => canvas.toDataURL()")

    page.set_viewport_size({"width": 1300, "height": 1400})
    page.goto(lab)
    canvas, still = page.locator(".jp-OutputArea canvas"), page.locator(".jp-OutputArea img")
    page.get_by_text("| Idle").wait_for(timeout=WAIT)
    command("notebook:run-cell-and-select-next")
    canvas.wait_for(timeout=WAIT)
    still.wait_for(state="attached")
    expect(still).to_be_hidden()
    trace((0, 0), (0.5, 0.25))
    trace((0.5, 0.25), (0.2, -0.4))
    page.keyboard.down("Shift")
    trace((0, -1), (1, -1), (1, 0.5), (0, 0.5))
    page.keyboard.up("Shift")
    assert page.locator(".jp-mod-multiSelected").count() == 0
    page.locator(".jp-InputArea-editor").nth(1).click()
    command("notebook:run-cell")
    page.get_by_text("written 2").wait_for(timeout=WAIT)

    selection, view = json.loads((tmp_path / "found.json").read_text())
    dragged = analysed.obsm["X_poincare"]
    for step in ([0.5, 0.25], [-0.5, -0.25], [0.2, -0.4]):
        dragged = hc.geometry.mobius_add(np.array(step), dragged)
    x, y = dragged.T
    assert 20 < sum(selection) < 580
    assert (selection == ((x > 0) & (y < 0.5)))[(np.abs(x) > 0.02) & (np.abs(y - 0.5) > 0.02)].all()
    drawn = hc.pl.poincare(analysed, view=view, show=False).collections[0].get_offsets()
    np.testing.assert_allclose(np.sort(drawn, axis=0), np.sort(dragged, axis=0), atol=0.02)

    before = picture()
    command("docmanager:save")
    page.reload()
    canvas.wait_for(timeout=WAIT)
    assert picture() == before
    page.evaluate("window.jupyterapp.serviceManager.sessions.shutdownAll()")
    page.reload()
    expect(still).to_be_visible(timeout=WAIT)
