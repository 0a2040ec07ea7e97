"""The commands that measure nothing: results, analysis, report, in that order."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuscale.analysis.compare import compare
from gpuscale.analysis.study import analyse
from gpuscale.analysis.tables import derived_tables
from gpuscale.plan.options import CompareOptions, ImportOptions, ReportOptions, as_words, parse
from gpuscale.report.changes import describe_changes
from gpuscale.report.document import Block, Code, Heading, Picture
from gpuscale.report.terminal import show
from gpuscale.report.verdict import finding_blocks, main_table, sweep_name, verdict
from gpuscale.results import places, writer
from gpuscale.results.format import csv_lines, write_file
from gpuscale.results.reader import read_results
from gpuscale.results.table import read_table


def publish(folder: Path, given: Mapping[str, Any] = {}) -> int:
    """Derives the tables, figures and reports from the raw files. Returns the study's exit status."""
    from gpuscale.report import content, pages  # matplotlib takes half a second to load.

    options = parse(ReportOptions, given)
    results = read_results(folder)
    wishes = options.model_dump(include={"forecast", "price"}, exclude_none=True)
    results = replace(results, study=results.study.model_copy(update=wishes))
    analysis = analyse(results)
    for name, rows in derived_tables(analysis).items():
        write_file(folder / name, csv_lines(rows))

    plots = options.plots or places.locate(folder, results.study.plots)
    if (folder / "report.md").exists() and not (options.plots or plots.is_dir() or plots.is_relative_to(Path.cwd())):
        plots = folder / "plots"  # The folder has moved, and the old way to its figures may lead anywhere.
    blocks = content.describe(analysis, results)
    for picture in (block for block in blocks if isinstance(block, Picture)):
        write_file(plots / f"{picture.name}.png", picture.png)
        write_file(plots / f"{picture.name}.svg", picture.svg)
    way = Path(os.path.relpath(plots.resolve(), folder.resolve())).as_posix()
    write_file(folder / "report.md", pages.markdown(blocks, way).encode())
    write_file(folder / "report.html", pages.html(blocks).encode())

    summary: list[Block] = []
    for curve in analysis.curves:
        summary += [Heading(f"{curve.sweep.name}, {sweep_name(curve)}"), *main_table(analysis, curve, brief=True)]
    shown = os.path.relpath(plots) if plots.is_relative_to(Path.cwd()) else plots
    paths = f"\nReport:  {folder / 'report.html'}\n         {folder / 'report.md'}\nFigures: {shown}"
    show([*summary, Heading("Verdict"), *verdict(analysis), *finding_blocks(analysis), Code(paths)])
    return 0 if analysis.is_valid and not analysis.missing() else 1


def import_table(table: Path, given: Mapping[str, Any]) -> int:
    options = parse(ImportOptions, given)
    study, rows = read_table(table, options.scaling, options.device_kind)
    folder, plots = places.destination(study.title, options.out, options.plots)
    words = ("gpuscale", "import", table.name, *as_words(given))
    update = {"words": words, "forecast": options.forecast or (), "price": options.price}
    places.create(folder, plots, study.model_copy(update=update))
    writer.Writer(folder).add(rows)
    return publish(folder)


def compare_studies(base: Path, new: Path, given: Mapping[str, Any]) -> int:
    threshold = parse(CompareOptions, given).threshold
    changes, notes = compare(analyse(read_results(base)), analyse(read_results(new)))
    show(describe_changes(changes, notes, threshold))
    return int(any(change.is_worse(threshold) for change in changes))
