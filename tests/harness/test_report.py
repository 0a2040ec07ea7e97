import csv
import html
import json
import os
import re
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt

from support import ROOT, Machine, read_csv

NAMES = ["=1+1 <b>x</b> $a^{ | *y* [l](u)", "_under `z` &amp; ../up"]
MEASURE = """
<iframe src="out/report.html" style="width:%dpx;height:%dpx;border:0" onload="
  const page = this.contentDocument, top = element => element.getBoundingClientRect().top;
  document.title = JSON.stringify({
    width: page.documentElement.scrollWidth, text: page.body.innerText,
    broken: [...page.images].filter(image => !image.naturalWidth).length, images: page.images.length,
    foreign: page.querySelectorAll('b, script, link, a').length,
    figure: top(page.images[0]), findings: top(page.querySelector('h2')),
  })"></iframe>
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    machine = Machine(tmp_path_factory.mktemp("report"))
    with (machine.folder / "t.csv").open("w", newline="") as file:
        rows = [(name, n, 8 / n + n + noise) for name in NAMES for n in (1, 2, 4) for noise in (0, 0.01)]
        csv.writer(file).writerows([("workload", "devices", "epoch_s"), *rows])
    machine.said = machine.run("gpuscale", "import", "t.csv", "--scaling=strong", "--forecast=8", "--out=out")
    return machine


def chromium(folder, *words):
    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium")
    flags = "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update"
    flags += " --disable-sync --disable-quic --allow-file-access-from-files" + " --no-sandbox" * (os.geteuid() == 0)
    command = [program, *flags.split(), f"--user-data-dir={folder / 'browser'}", *words]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


def test_names_stay_text_in_markdown_the_terminal_and_spreadsheets(study):
    page = MarkdownIt("commonmark").enable("table").render((study.out / "report.md").read_text())
    assert not re.search("<(b|em|a )", page.replace("<br", ""))
    assert all(name in html.unescape(page) and name in study.said for name in NAMES)
    assert {row["workload"] for row in study.rows("summary")} == {"'" + NAMES[0], NAMES[1]}


def test_every_figure_is_a_png_and_an_svg_that_the_report_links(study):
    linked = re.findall(r"\]\((plots/.*)\.png\)", (study.out / "report.md").read_text())
    assert {name.split("/")[1] for name in linked} == {"strong-speedup", "strong-efficiency", "strong-epoch-time"}
    for name in linked:
        assert (study.out / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert "_under" in (study.out / f"{name}.svg").read_text()


@pytest.mark.parametrize(("width", "height"), [(375, 812), (1280, 800)])
def test_the_page_fits_its_screen_and_opens_with_the_result(study, width, height):
    (study.folder / "frame.html").write_text(MEASURE % (width, height))
    dom = chromium(study.folder, "--dump-dom", (study.folder / "frame.html").as_uri())
    page = json.loads(html.unescape(re.search("<title>(.*)</title>", dom, re.S)[1]))
    assert page["width"] <= width
    assert (page["images"], page["broken"], page["foreign"]) == (3, 0, 0)
    assert all(name in page["text"] for name in NAMES)
    assert max(page["figure"], page["findings"]) < height


def test_the_page_prints(study):
    chromium(study.folder, f"--print-to-pdf={study.folder / 'r.pdf'}", (study.out / "report.html").as_uri())
    assert len(re.findall(rb"/Type /Page\b", (study.folder / "r.pdf").read_bytes())) in range(1, 5)


@pytest.mark.parametrize("name", sorted(path.parent.name for path in ROOT.glob("results/reference/*/study.json")))
def test_a_reference_study_is_what_its_raw_files_give(cores, name):
    shutil.copytree(ROOT / "results/reference" / name, cores.out)
    cores.run("gpuscale", "report", "out", "--plots", "plots")
    committed = read_csv(ROOT / "results/reference" / name / "summary.csv")
    assert cores.column("summary", "epoch_s") == pytest.approx([float(row["epoch_s"]) for row in committed])
