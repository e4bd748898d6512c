"""How a column spells its numbers: the decimal mark, thousands, signs and a unit."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import numpy as np

from numbann.kernels.model import Array
from numbann.tabular import cells

NUMBERS = (float, int, Real, Decimal, np.bool_)
TRUTH = {"true": 1.0, "false": 0.0}
INFINITIES = "inf", "-inf"
MARKS = POINT, COMMA, EITHER = ".", ",", ".,"  # decimal marks
MOST_UNITS = 3  # that are tried on a column
# Beside bare numbers these are no units: they change the size of a number, as in 950 and 1.2k, or
# its sign, as an accountant's CR and DR do.
MULTIPLE = re.compile(
    r"([kmb]|[mbt]n|mio|mil|mln|mrd|tsd|thousand|[mb]illion|lakh|lac|crore|[cd]r|[千万萬亿億])\.?"
)

SYMBOL = r"[$£¥¢฿%\u20a0-\u20bf]"
# Only a currency may stand before a number. Any other word there makes a name, such as "shop 7".
CURRENCY = rf"""[a-z]{{0,3}}{SYMBOL}|(?:rs|kr|fr|rp)\.?|zł|kč|aed|aud|brl|cad|chf|cny|czk|dkk|eur
    |gbp|hkd|huf|idr|inr|jpy|krw|mxn|nok|nzd|pln|rub|sek|sgd|try|usd|zar
    |ars|bdt|clp|egp|ils|kes|myr|ngn|php|pkr|rmb|ron|thb|twd|uah|vnd
    |[a-z]{{1,3}}(?=\ -?\d+[.,]\d)  # any short word before a fraction, as in Ksh 120.50
    """
QUANTITY = re.compile(
    rf"""(?P<sign>[-+])?\ ?(?P<currency>{CURRENCY})?\ ?(?P<inner_sign>[-+])?\ ?
    (?P<digits>[.,]?\d(?:[\d.,'\ ]*\d)?)(?P<exponent>e[-+]?\d+)?
    (?:[.,]-{{0,2}}|(?P<last_sign>-))?\ ?  # 12,- is twelve, and 12- is minus twelve
    (?P<unit>(?:/?[^\W\d]|{SYMBOL}|[°‰])(?:\D*|\S*|\D*/\d+\ \D+))?  # sq ft, kg/m2, l/100 km
    """,
    re.VERBOSE,
)
IN_BRACKETS = re.compile(r"([^\d(]*)\((.*)\)(\D*)")  # an accountant's negative number
PLURAL = re.compile(r"(?<=[a-z]{2})s$")  # "1 day" and "2 days" have one unit
# The whole part and the fraction. Indian English groups the digits above a thousand in twos.
DIGITS = {
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}(?:[{gap}]\d{{2,3}})*[{gap}]\d{{3}})(?:[{mark}](\d+))?")
    for mark, gap in {POINT: ",' ", COMMA: ".' ", EITHER: "' "}.items()
}
NOT_DIGIT = re.compile(r"\D")


class Quantity(NamedTuple):
    """The parts of a number as it is written, before its marks have a meaning."""

    sign: str
    digits: str
    exponent: str
    unit: str


def split(text: str) -> Quantity | None:
    """`text` is tidy."""
    if bracketed := IN_BRACKETS.fullmatch(text):
        text = "-" + "".join(bracketed.groups())
    if not (match := QUANTITY.fullmatch(text)):
        return None
    part = match.groupdict("")
    sign = part["sign"] + part["inner_sign"] + part["last_sign"]
    unit = part["currency"] + PLURAL.sub("", part["unit"])
    return Quantity(sign, part["digits"], part["exponent"], unit)


@dataclass(frozen=True)
class Numerals:
    """A number counts as it is written, so "12%" is 12. A cell may leave the unit out."""

    kind: ClassVar[str] = cells.NUMBER
    noun: ClassVar[str] = "numbers"

    decimal: str = POINT
    unit: str = ""

    def describe(self) -> str:
        mark = {POINT: [], COMMA: ["decimal comma"], EITHER: ["either decimal mark"]}[self.decimal]
        return ", ".join([*mark, f"unit {self.unit}"] if self.unit else mark)

    def read(self, cell: Any) -> float:
        """NaN for a gap. Raises ValueError for anything else that is no number in this spelling."""
        if type(cell) is float:
            return cell
        if isinstance(cell, str):
            return self.read_text(cell)
        if type(cell) is not int:
            if cells.is_missing(cell):
                return math.nan
            if isinstance(cell, cells.DURATIONS) and not self.unit:
                return cells.duration_seconds(cell)
            if isinstance(cell, cells.DURATIONS) or not isinstance(cell, NUMBERS):
                return self.read_text(cells.as_text(cell))
        try:
            return float(cell)
        except OverflowError:
            return math.inf if cell > 0 else -math.inf

    def read_text(self, text: str) -> float:
        if self.decimal == POINT or POINT not in text:
            try:
                return float(text)
            except ValueError:
                pass
        text = cells.tidy(text)
        if text in cells.GAPS:
            return math.nan
        if text in TRUTH:
            return TRUTH[text]
        quantity = split(text)
        if quantity is None or quantity.unit not in ("", self.unit):
            raise ValueError(text)
        if not (match := DIGITS[self.decimal].fullmatch(quantity.digits)):
            raise ValueError(text)
        whole, fraction = match.groups("")
        return float(f"{quantity.sign}{NOT_DIGIT.sub('', whole)}.{fraction}{quantity.exponent}")


def is_unit(suffix: str, counts: Counter[str]) -> bool:
    """`counts` has how often each suffix occurs in a column, and under "" the bare numbers."""
    if not suffix or (counts[""] > 0 and (MULTIPLE.fullmatch(suffix) or counts[suffix] == 1)):
        return False
    may_end_a_code = len(suffix) == 1 and suffix.isascii() and suffix.isalpha()  # as in 136A
    least_share = 0.5 if may_end_a_code else cells.STRAY_SHARE
    return counts[suffix] > least_share * counts.total()


def mixes_points_with_whole_numbers(texts: list[str]) -> bool:
    """As 1.234 beside 950, where the point may well mark thousands."""
    return 0 < sum(POINT in text for text in texts) < len(texts)


def has_lost_thousands(values: Array) -> bool:
    """Whether these may be whole numbers such as 1.234, whose point was taken for a decimal one."""
    sizes = np.abs(values[np.isfinite(values)])
    fractions = sizes[sizes != sizes.round()]
    needs_three_decimals = np.any(fractions != fractions.round(2))
    if not needs_three_decimals or np.any(fractions != fractions.round(3)):
        return False
    return bool(fractions.min() > 1 and sizes.max() < 1000)


def are_shares(values: Array) -> bool:
    """Whether these lie between -1 and 1, and not all are whole."""
    sizes = np.abs(values[np.isfinite(values)])
    return bool(np.all(sizes <= 1) and np.any(sizes % 1))


def candidates(texts: list[str]) -> list[Numerals]:
    """The spellings that these tidy texts suggest, the likeliest first."""
    quantities = [quantity for quantity in map(split, texts) if quantity]
    if not quantities:
        return [Numerals()] if any(text in TRUTH or text in INFINITIES for text in texts) else []
    counts = Counter(quantity.unit for quantity in quantities if quantity.digits != "0")
    units = [unit for unit, _ in counts.most_common(MOST_UNITS) if is_unit(unit, counts)]
    digits = [quantity.digits for quantity in quantities]
    # A bare 1.234 stays a fraction, which is what pandas would make of it in a later file.
    bare = [Numerals(mark) for mark in MARKS]
    marks = (COMMA, POINT, EITHER) if mixes_points_with_whole_numbers(digits) else MARKS
    return bare + [Numerals(mark, unit) for unit in units for mark in marks]
