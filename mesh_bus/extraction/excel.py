"""A workbook as text: a line for each row, with each cell's reference, formula and value."""

import io
from collections.abc import Iterator
from datetime import datetime, time
from typing import Any

from openpyxl import load_workbook


def lines(data: bytes) -> Iterator[str]:
    # openpyxl gives either the formulas or the values that were saved with them.
    formulas, values = (load_workbook(io.BytesIO(data), read_only=True, data_only=only) for only in (False, True))
    for number, (written, computed) in enumerate(zip(formulas.worksheets, values.worksheets, strict=True), 1):
        hidden = "" if written.sheet_state == "visible" else ", hidden"
        yield f"[Sheet {number} of {len(formulas.worksheets)}{hidden}: {written.title}]"
        for row, results in zip(_rows(written), _rows(computed), strict=True):
            cells = [_cell(cell, result) for cell, result in zip(row, results, strict=True) if cell.value is not None]
            if cells:
                yield " | ".join(cells)


def _rows(sheet: Any) -> Any:
    sheet.reset_dimensions()  # many programs state them wrongly
    return sheet.iter_rows()


def _cell(cell: Any, result: Any) -> str:
    if cell.data_type != "f":
        return f"{cell.coordinate}: {_value(cell)}"
    formula = cell.value if isinstance(cell.value, str) else getattr(cell.value, "text", "=TABLE()")
    is_computed = result.value is not None or result.data_type == "str"
    return f"{cell.coordinate}: {formula} -> {_value(result) if is_computed else '(no saved value)'}"


def _value(cell: Any) -> str:
    match cell.value:
        case None:
            return '""'
        case bool(value):
            return str(value).upper()
        case int(value) | float(value) if (cell.number_format or "").endswith("%"):
            return f"{value * 100:.15g}%"
        case float(value):
            return f"{value:.15g}"  # as many digits as Excel keeps
        case datetime() as moment if moment.time() == time():
            return moment.date().isoformat()
    return str(cell.value).replace("\r", "").replace("\n", "\\n")
