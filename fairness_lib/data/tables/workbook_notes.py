"""Notes the cells of a workbook that do not read as they look.

calamine gives an error, or a formula with no result, as a blank, and it shows no formats. The sheet's XML
is searched for just those cells, since a second reader would take ten times as long as the first.
"""

import posixpath
import re
from collections.abc import Mapping
from functools import reduce
from xml.etree import ElementTree
from zipfile import ZipFile

from fairness_lib.errors import first_few, listing
from fairness_lib.text import count

_CELL = r"<(?:\w+:)?c\s(?=[^>]*?\br=\"([A-Z]+)(\d+)\")"
_FORMULA = r"<(?:\w+:)?f\b(?:[^>]*/>|[^>]*>[^<]*</[\w:]+>)\s*"
_ERROR = rf"{_CELL}[^>]*\bt=\"e\""
_END = r"\s*</(?:\w+:)?c>"
# A formula whose result is text may rightly be blank.
_NO_RESULT = rf"{_CELL}(?![^>]*\bt=\"str\")[^>]*>\s*{_FORMULA}(?:<[\w:]+ ?/>|<[\w:]+></[\w:]+>)?{_END}"
_ZERO = rf"{_CELL}[^>]*>\s*{_FORMULA}<[\w:]+>0</[\w:]+>"
_BUILT_IN_PERCENT = ("9", "10")


def cell_notes(book: ZipFile, sheet: str, columns: Mapping[int, str], rows_above: int) -> list[str]:
    """Return notes on the cells in these columns, by position, below the table's header."""
    members = book.namelist()
    if "content.xml" in members:
        errors = book.read("content.xml").count(b'value-type="error"')
        return ["the workbook has cells with an error, such as #DIV/0!, read as missing."] * bool(errors)
    if "xl/workbook.xml" not in members:
        return []
    try:
        workbook = ElementTree.fromstring(book.read("xl/workbook.xml"))
        cells = book.read(_sheet_path(book, workbook, sheet)).decode(errors="replace")
        percent = _percent_styles(book) if "xl/styles.xml" in members else []
    except (KeyError, StopIteration, ElementTree.ParseError):
        return ["its cells could not be searched for errors such as #DIV/0!, which read as missing."]

    def found(pattern: str) -> list[tuple[str, str]]:
        return [
            (name, letters + row)
            for letters, row in re.findall(pattern, cells)
            if int(row) > rows_above and (name := columns.get(_position(letters))) is not None
        ]

    again = "Open the workbook in a spreadsheet and save it."
    kinds = {
        _ERROR: "with an error such as #DIV/0!, read as missing: {}.",
        _NO_RESULT: f"with a formula that was never calculated, read as missing: {{}}. {again}",
    }
    # A program that writes formulas may put 0 for each result, and ask for them to be worked out on opening.
    if any(each.get("fullCalcOnLoad") in ("1", "true") for each in workbook.iterfind("{*}calcPr")):
        kinds[_ZERO] = f"with a formula that may never have been calculated, read as 0: {{}}. {again}"
    notes = []
    for pattern, words in kinds.items():
        if hits := found(pattern):
            places = first_few([f"{place} in {name!r}" for name, place in hits], 3)
            notes.append(f"{count(len(hits), 'cell')} {words.format(places)}")
    if percent and (hits := found(rf"{_CELL}[^>]*\bs=\"(?:{'|'.join(percent)})\"[^>]*(?<!/)>")):
        names = listing(dict.fromkeys(name for name, _ in hits), 5)
        notes.append(f"cells of {names} are shown as percentages, and read as stored: 70.5% is 0.705.")
    return notes


def _sheet_path(book: ZipFile, workbook: ElementTree.Element, sheet: str) -> str:
    entry = next(each for each in workbook.iterfind("{*}sheets/{*}sheet") if each.get("name") == sheet)
    link = next(value for key, value in entry.items() if key.endswith("}id"))
    links = ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
    target = next(each.attrib["Target"] for each in links if each.get("Id") == link)
    return posixpath.join("xl", target).lstrip("/")


def _percent_styles(book: ZipFile) -> list[str]:
    styles = ElementTree.fromstring(book.read("xl/styles.xml"))
    own = [
        each.get("numFmtId")
        for each in styles.iterfind("{*}numFmts/{*}numFmt")
        # A quoted or escaped % is only a sign, and multiplies nothing.
        if "%" in re.sub(r'"[^"]*"|\\.', "", each.get("formatCode", ""))
    ]
    formats = (each.get("numFmtId") for each in styles.iterfind("{*}cellXfs/{*}xf"))
    return [str(style) for style, number in enumerate(formats) if number in (*_BUILT_IN_PERCENT, *own)]


def _position(letters: str) -> int:
    return reduce(lambda total, letter: 26 * total + ord(letter) - ord("A") + 1, letters, 0) - 1
