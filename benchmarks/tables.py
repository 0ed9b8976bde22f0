"""Writing results where the manual includes them."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

import pandas as pd

FOLDER = Path(__file__).parents[1] / "docs" / "tables"


def publish(name: str, table: pd.DataFrame, digits: int = 3) -> None:
    """Print a table as Markdown, and save it for the manual."""

    def cell(value: object) -> str:
        return "" if pd.isna(value) else f"{value:.{digits}f}" if isinstance(value, float) else str(value)

    table = table.reset_index().astype(object)
    rows = [table.columns, ["---"] * table.shape[1], *table.map(cell).to_numpy()]
    text = "".join(f"| {' | '.join(map(str, row))} |\n" for row in rows)
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{name}.md").write_text(text, encoding="utf-8")
    print(text, flush=True)


def side_by_side(found: dict[str, dict[str, pd.Series]], means: dict[str, Collection[str]]) -> pd.DataFrame:
    """Give each data set a row and each score a column, with the methods' figures in one cell, and add some means."""
    tables = {name: pd.DataFrame(methods) for name, methods in found.items()}
    tables |= {f"**Mean, {name}**": sum(tables[row] for row in rows) / len(rows) for name, rows in means.items()}
    cells = {name: table.map("{:.2f}".format).agg(" / ".join, axis=1) for name, table in tables.items()}
    return pd.DataFrame(cells).T.rename_axis(" / ".join(next(iter(found.values()))))
