"""The values that cells are read as, however people and libraries write them."""

import datetime
import io
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from numbann import TabularRegressor
from numbann.tabular import columns, encoding, inference
from numbann.tabular.levels import UNSEEN
from tests.nn.tabular.tables import mixed, respelt, rmse, spelt

pytestmark = pytest.mark.filterwarnings("error")

DRAW = np.random.default_rng(0)
AMOUNTS = (DRAW.choice([-1, 1, 1], 300) * 10 ** DRAW.uniform(-1, 7, 300)).round(2)
TIMES = pd.Timestamp("1985-01-01") + pd.to_timedelta(
    DRAW.integers(40 * 365 * 1440, size=300), "min"
)
FULL_WIDTH = {code: code + 0xFEE0 for code in range(ord("!"), ord("~"))}


def frame(cells):
    return pd.DataFrame({"x": pd.Series(cells, dtype=object) if type(cells) is list else cells})


def learn(table, categorical=()):
    """A reader that has been through a file, and the training values of the first column."""
    found, values = inference.learn_columns(table, set(categorical), np.arange(len(table)))
    found[0] = inference.with_novelty(found[0], values[0], None)
    stored = json.loads(json.dumps(columns.plain_columns(found)))
    return columns.Reader(list(map(columns.column_from, stored))), values[0]


def assert_reads(cells, expected):
    """In training, at prediction, and a row at a time."""
    reader, values = learn(table := frame(list(cells)))
    assert_allclose(values, expected, rtol=1e-12)
    assert_array_equal(reader.read(table)[0], values)
    assert_array_equal([reader.read(table[k : k + 1])[0, 0] for k in range(20)], values[:20])


def kind_of(cells):
    return learn(frame(cells))[0].columns[0].kind


def seconds(times):
    return (times - pd.Timestamp(0)).total_seconds()


def marked(x, thousands, decimal):
    return f"{x:,.2f}".translate({ord(","): thousands, ord("."): decimal})


NUMBERS = {
    "decimal comma": lambda x: marked(x, "", ","),
    "German": lambda x: marked(x, ".", ",") + " €",
    "French": lambda x: marked(x, "\u202f", ",") + "\xa0%",
    "Swiss": lambda x: "CHF " + marked(x, "\u2019", "."),
    "Brazilian": lambda x: "R$ " + marked(x, ".", ","),
    "dollars": "${:,.2f}".format,
    "sign before the currency": lambda x: f"{'-' * bool(x < 0)}£{abs(x):,}",
    "brackets": lambda x: f"(${-x:,.2f})" if x < 0 else f" ${x:,.2f} ",
    "currency before brackets": lambda x: f"$ ({-x:,.2f})" if x < 0 else f"$ {x:,.2f}",
    "sign at the end": lambda x: f"{-x}-" if x < 0 else f"+{x}",
    "minus sign": lambda x: str(x).replace("-", "\u2212"),
    "exponent": lambda x: f"{x:.9E}".replace(".", ","),
    "full width": lambda x: f"{x:,}".translate(FULL_WIDTH),
    "either mark": lambda x: marked(x, "", ",.,"[int(x) % 2]),
    "area": "{} m²".format,
    "consumption": "{} L/100km".format,
    "concentration": "{} g/100 ml".format,
    "shillings": "Ksh {:,.2f}".format,
    "speed": "{}km/h".format,
    "degrees": "{} °C".format,
    "plural": lambda x: f"{x} year{'s' * bool(x > 2)}",
    "unit on most": lambda x: f"{x} KG" if x > 1 else str(x),
    "quoted": "'{}".format,
}


@pytest.mark.parametrize("spell", NUMBERS.values(), ids=NUMBERS)
def test_numbers(spell):
    assert_reads(map(spell, AMOUNTS), AMOUNTS)


def test_a_cell_that_could_be_either_follows_its_column():
    assert_reads(["1,234", "2,5"] * 10, [1.234, 2.5] * 10)
    assert_reads(["1,234", "2.5", "12,34,567"] * 10, [1234, 2.5, 1234567] * 10)
    assert_reads(["1.234", "1.234.567", "12,-"] * 10, [1234, 1234567, 12] * 10)
    with pytest.warns(UserWarning, match=r"'x'.*thousands or decimals.*'1\.234 €'.*as 1234"):
        assert_reads(["1.234 €", "950 €"] * 10, [1234, 950] * 10)


def test_a_later_file_may_drop_the_unit_but_not_change_it():
    reader, _ = learn(frame([f"{k},5 kg" for k in range(30)]))
    assert_array_equal(reader.read(frame(["3,5", 2.25, "7 kg"]))[0], [3.5, 2.25, 7])
    with pytest.warns(UserWarning, match=r"'x'.*unit kg.*1 of its 2 .*'3 lb'"):
        assert_array_equal(reader.read(frame(["3 lb", "3 kg"]))[0], [np.nan, 3])


@pytest.mark.parametrize("copies", [1, 10])
def test_a_warning_if_a_later_file_has_another_scale(copies):
    reader, _ = learn(frame([f"{k}.5%" for k in range(30)]))
    reader.read(frame([12.5, 0.5, None] * copies))
    reader.read(frame(["0.5%", 0] * copies))
    for later in frame([0.125, None] * copies), np.full((copies, 1), 0.125):
        with pytest.warns(UserWarning, match="Column .* percentages.*multiply"):
            reader.read(later)
    with pytest.warns(UserWarning, match="'x'.*percentages"):
        learn(frame([f"{k}%" if k % 2 else k / 100 for k in range(40)]))

    reader, _ = learn(frame(["1.234.567", "12.345", "950"] * 10))
    reader.read(frame(["12.345", 12345] * copies))
    with pytest.warns(UserWarning, match="'x'.*thousands"):
        reader.read(pd.read_csv(io.StringIO("x\n" + "12.345\n950\n" * copies)))


DATES = [
    *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%m-%d-%y", "%d. %m. %Y", "%Y/%m/%d", "%Y.%m.%d"),
    *("%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%b. %dth %Y", "%A, %d %B %Y", "%d%b%Y", " %Y-%m-%d "),
]
CLOCKS = ["", " %H:%M", " %I:%M:%S %p", ", %I:%M%p", " %H:%M:%S.%f UTC"]


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize("form", DATES)
def test_dates(form, clock):
    times = TIMES[:60] if clock else TIMES[:60].normalize()
    assert_reads(times.strftime(form + clock).str.upper(), seconds(times))


@pytest.mark.parametrize("form", ["%Y-%m", "%m/%Y", "%b %Y", "%B-%Y", "%b-%y"])
def test_months(form):
    months = TIMES.to_period("M").to_timestamp()
    assert_reads(months.strftime(form), seconds(months))


def test_dates_in_other_forms():
    days = TIMES.normalize()
    assert_reads([f"{day.year}年{day.month}月{day.day}日" for day in days], seconds(days))
    assert_reads([f"{day.day}/{day.month}/{day.year}" for day in days], seconds(days))
    assert_reads(TIMES.strftime("%d/%m/%Y - %I:%M %p").str.replace("M", ".m."), seconds(TIMES))
    assert_reads(days.to_period("D"), seconds(days))
    assert_reads(days.to_period("Q"), seconds(days.to_period("Q").to_timestamp()))
    assert_reads(TIMES.strftime("%a %b %d %H:%M:%S CET %Y"), seconds(TIMES))
    for zone in "+0100", "GMT+0100 (CET)", "+0100 CET":
        assert_reads(TIMES.strftime(f"%d/%m/%Y %H:%M {zone}"), seconds(TIMES) - 3600)
    assert_reads(TIMES.strftime("%Y-%m-%d %H:%M:%S Europe/Paris"), seconds(TIMES))
    forms = ["%d/%m/%Y", "%Y-%m-%d", "%d %b %y"]
    assert_reads([day.strftime(forms[k % 3]) for k, day in enumerate(days)], seconds(days))


def test_one_date_settles_the_order_for_all():
    days = pd.DatetimeIndex([f"{2000 + k // 12}-{k % 12 + 1}-{k % 11 + 1}" for k in range(400)])
    days = days.insert(333, pd.Timestamp("2000-01-13"))
    assert_reads(days.strftime("%d/%m/%Y"), seconds(days))
    assert_reads(days.strftime("%m.%d.%Y"), seconds(days))


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%Y"])
def test_days_and_months_that_cannot_be_told_apart(form):
    months = pd.date_range("2001-01-01", periods=40, freq="MS")
    with pytest.warns(UserWarning, match="Column 'x'.*day and month cannot be told apart"):
        assert_reads(months.strftime(form), seconds(months))


def test_no_order_is_guessed_at_prediction():
    reader, _ = learn(frame(TIMES))
    with pytest.warns(UserWarning, match="'x'.*'01/02/2024'"):
        found = reader.read(frame(["01/02/2024", "13/02/2024", "2/13/2024"]))
    assert_array_equal(found[0], seconds(pd.DatetimeIndex([None, "2024-02-13", "2024-02-13"])))


def test_a_short_year_may_stand_first():
    days = TIMES.normalize()
    assert_reads(days.strftime("%y/%m/%d"), seconds(days))
    days = pd.date_range("2015-01-01", periods=300, freq="5D")
    with pytest.warns(UserWarning, match="cannot be told apart.*year first"):
        assert_reads(days.strftime("%y-%m-%d"), seconds(days))
    assert_reads(days.strftime("%d-%m-%y"), seconds(days))


def test_a_warning_for_months_in_another_language():
    with pytest.warns(UserWarning, match="'x'.*category.*März"):
        learn(frame([f"{day}. März {1990 + day}" for day in range(1, 30)]))


def test_a_warning_for_thousands_that_pandas_took_for_decimals():
    text = "price;sold;share\n" + "".join(f"{k},5;{k}.0{k};0.{k}1\n" for k in range(11, 50))
    with pytest.warns(UserWarning, match="'sold'.*thousands") as caught:
        learn(pd.read_csv(io.StringIO(text), sep=";"))
    assert len(caught) == 1
    learn(pd.read_csv(io.StringIO(text.replace(",", ".")), sep=";"))


def test_durations_and_times_of_day():
    waits = TIMES - TIMES[0]
    for cells in map(str, waits), map(str, waits.to_pytimedelta()), waits:
        assert_reads(cells, waits.total_seconds())
    for cells in TIMES.strftime("%H:%M"), TIMES.strftime("%I:%M %p"), TIMES.time:
        assert_reads(cells, (TIMES - TIMES.normalize()).total_seconds())
    hours = TIMES.floor("h")
    for cells in hours.strftime("%I%p"), hours.strftime("%I:%M %p").str.replace("M", ".m."):
        assert_reads(cells, 3600 * hours.hour)


def test_durations_with_units_or_without_hours():
    def clock(s):
        return (
            f"{s // 3600}:{s // 60 % 60:02}:{s % 60:02}" if s >= 3600 else f"{s // 60}:{s % 60:02}"
        )

    laps = np.arange(20, 5000, 17)
    assert_reads(map(clock, laps), laps)
    assert_reads([f"{s // 60}:{s % 60:02}.5" for s in laps], laps + 0.5)
    assert_reads([f"{m // 60}h {m % 60}m".removeprefix("0h ") for m in laps], 60 * laps)
    assert_reads([f"{s // 60} min, {s % 60} secs" for s in laps], laps)
    with pytest.warns(UserWarning, match="'x'.*or minutes and seconds.*'0:20'"):
        learn(frame([clock(s) for s in laps if not 1200 < s < 3600]))


@pytest.mark.parametrize("form", ["%d/%m/%y", "%y-%m-%d", "%d %b '%y"])
def test_short_years_of_birth_stay_in_order(form):
    days = pd.date_range("1935-01-01", "2004-12-31", freq="83D")
    assert_reads(days.strftime(form), seconds(days))


def test_one_early_year_does_not_move_the_century():
    days = pd.date_range("2023-01-01", periods=80, freq="5D").insert(0, pd.Timestamp("1970-01-01"))
    assert_reads(days.strftime("%d %b %y"), seconds(days))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (AMOUNTS.astype(str), AMOUNTS),
        ([f"{x} %" for x in AMOUNTS], AMOUNTS),
        ((np.arange(300) % 4).astype(str), np.arange(300) % 4),
        (AMOUNTS[:12].astype(str), AMOUNTS[:12]),
        (TIMES.strftime("%d.%m.%Y %H:%M"), seconds(TIMES)),
        (TIMES, seconds(TIMES)),
    ],
)
@pytest.mark.parametrize("stray", ["#DIV/0!", "see note", "31/02/2020", "12abc"])
def test_a_stray_cell_is_missing_with_one_warning(cells, expected, stray):
    table, expected = frame([stray, *cells[1:]]), [np.nan, *expected[1:]]
    with pytest.warns(UserWarning, match=f"Column 'x'.*'{stray}'") as caught:
        reader, values = learn(table)
    assert [warning.filename for warning in caught] == [__file__]
    assert_allclose(values, expected)
    for rows in 2, 12:
        with pytest.warns(UserWarning, match=f"Column 'x'.*'{stray}'"):
            assert_allclose(reader.read(table[:rows])[0], expected[:rows])


@pytest.mark.parametrize("word", ["#VALUE!", "not measured"])
def test_one_word_may_stand_for_many_missing_numbers(word):
    with pytest.warns(UserWarning, match="300 of its 600"):
        assert_reads([*AMOUNTS.astype(str), *[word] * 300], [*AMOUNTS, *[np.nan] * 300])


@pytest.mark.parametrize(
    "levels",
    [
        ["01", "02", "2A"],
        ["1", "2", "2A", "3A"],
        ["1", "2", "many"],
        ["1", "2"] * 40 + ["3+"],
        [*map(str, range(100, 140)), *(f"{k}A" for k in range(100, 110))],
        ["1", "2", "none", "unknown"],
        ["0"] * 97 + ["a", "b", "c"],
        ["1st", "2nd", "3rd"],
        ["May", "June", "July"],
        ["1-2", "3-5", "6-10"],
        [f"{k:05}" for k in range(9980, 10020)],
        [f"shop {k}" for k in range(40)],
        [f"A{k}" for k in range(40)],
        [f"10.0.0.{k}" for k in range(40)],
        [str(2**60 + k) for k in range(40)],
    ],
    ids=lambda levels: levels[-1],
)
def test_names_stay_a_category(levels):
    reader, values = learn(frame(levels * 3))
    assert reader.columns[0].kind == "category"
    assert len(set(values)) == len(set(levels))


@pytest.mark.parametrize("odd", ["05", "9" * 17])
@pytest.mark.parametrize("form", ["{}", "{:,}", "${}"])
def test_one_cell_like_a_code_leaves_a_column_of_numbers(form, odd):
    numbers = range(900, 1200)
    assert_reads([odd, *map(form.format, numbers)], [float(odd), *numbers])


@pytest.mark.parametrize(
    "forms", [("{} kg", "{} lb"), ("{}", "{}.5k"), ("13/01/19{:02}", "01/13/19{:02}")]
)
def test_two_spellings_in_one_column_are_not_read_as_one(forms):
    with pytest.warns(UserWarning, match="'x'.*category.*no one spelling"):
        assert kind_of([forms[k % 2].format(k) for k in range(10, 90)]) == "category"


UNREAD = {
    "prefix": [f"R{x}" for x in abs(AMOUNTS)],
    "estimate": [f"~{k}" for k in range(300)],
    "fraction": [f"{k // 8} {k % 8}/8" for k in range(300)],
    "feet": [f"{k // 12} ft {k % 12} in" for k in range(300)],
    "credit": [f"{abs(x)}{' CR' * bool(x < 0)}" for x in AMOUNTS],
    "millions": [f"{x / 1e6:.2f} Mio." if x > 1e5 else str(x) for x in AMOUNTS],
    "myriads": [f"{x / 1e4:.2f}万" if x > 1e4 else str(x) for x in AMOUNTS],
    "camera": list(TIMES.strftime("%Y:%m:%d %H:%M:%S")),
    "day before month": list(TIMES.strftime("%Y-%d-%m")),
    "short month": list(TIMES.strftime("%b%y")),
    "categorical numbers": pd.Categorical(AMOUNTS),
    "categorical dates": pd.Categorical(TIMES.astype(str)),
}


@pytest.mark.parametrize("cells", UNREAD.values(), ids=UNREAD)
def test_numbers_and_dates_do_not_become_a_category_in_silence(cells):
    with pytest.warns(UserWarning, match="'x'.*category.*look like numbers or dates"):
        assert kind_of(cells) == "category"
    learn(frame(cells), categorical=[0])


def test_names_and_sentences_become_one_in_silence():
    for form in (
        "A-{}",
        "#{}",
        "10.0.0.{}",
        "555-201-{:04}",
        "Market {}",
        "It took about {}.5 hours",
    ):
        assert kind_of(list(map(form.format, range(200)))) == "category"
    assert kind_of(pd.Categorical([*np.arange(200.0), None])) == "category"


IDS = [617700169958293503 + 1000 * k for k in range(2)]
DAYS = [datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)]
WAITS = [datetime.timedelta(30), datetime.timedelta(1, 60)]
SAME_LEVELS = [
    (["01", "02"], [1, 2.0]),
    (["1.50", "0.1"], [Decimal("1.5"), float(np.float32(0.1))]),
    (["true", "FALSE"], [True, False]),
    (["Good", "very fair"], ["good ", " Very\xa0 Fair"]),
    (["caf\xe9", "A1"], ["cafe\u0301", "A1".translate(FULL_WIDTH)]),
    (["None", "a"], [None, b"a"]),
    (["2020-01-01", "2020-01-02 00:00:00"], DAYS),
    (["30 days", "1 days 00:01:00"], WAITS),
    (IDS, list(map(float, IDS))),
]


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("pair", SAME_LEVELS, ids=str)
def test_a_level_is_the_same_in_another_spelling(pair, step):
    trained, later = pair[::step]
    reader, values = learn(frame([*trained, "other"] * 10), [0])
    for copies in 1, 10:
        assert_array_equal(reader.read(frame(later * copies))[0, :2], values[:2])


def test_levels_that_training_saw_apart_stay_apart():
    reader, values = learn(frame(["Good", "good", "01", "1", IDS[0], IDS[0] + 2] * 10))
    assert len(set(values)) == 6
    later = ["Good ", "good", "01", 1, IDS[0], IDS[0] + 2, "GOOD", float(IDS[0])]
    assert_array_equal(reader.read(frame(later))[0], [*values[:6], UNSEEN, UNSEEN])


def containers(cells, pandas_type, arrow_type, polars_type):
    arrow, polars = pytest.importorskip("pyarrow"), pytest.importorskip("polars")
    table = arrow.table({"x": arrow.array(cells, arrow_type(arrow))})
    return [
        frame(cells),
        frame(pd.Series(cells, dtype=object).astype(pandas_type)),
        frame(pd.Series(cells, dtype=object).astype(pandas_type).astype("category")),
        frame(pd.arrays.ArrowExtensionArray(table["x"])),
        table,
        polars.DataFrame({"x": cells}, schema={"x": getattr(polars, polars_type)}),
        [{"x": cell} for cell in cells],
    ]


TYPES = {
    "IDs": ([IDS[0], IDS[0] + 1], "Int64", lambda arrow: arrow.int64(), "Int64"),
    "wide IDs": ([IDS[0], IDS[0] + 1], "UInt64", lambda arrow: arrow.uint64(), "Int128"),
    "durations": (WAITS, "m8[ns]", lambda arrow: arrow.duration("s"), "Duration"),
    "dates": (DAYS, "M8[s]", lambda arrow: arrow.date32(), "Date"),
    "truth": ([True, False], "boolean", lambda arrow: arrow.bool_(), "Boolean"),
    "text": (["a", "b"], "string", lambda arrow: arrow.string_view(), "String"),
}


@pytest.mark.parametrize("categorical", [[], [0]])
@pytest.mark.parametrize("name", TYPES)
def test_a_cell_is_the_same_in_any_library_and_batch(name, categorical):
    cells, *types = TYPES[name]
    tables = containers([*cells, None] * 4, *types)
    reader, expected = learn(tables[0], categorical)
    assert not categorical or len(set(expected)) == 3
    for k, table in enumerate(tables):
        if categorical or k != 2:
            assert_array_equal(learn(columns.as_table(table), categorical)[1], expected)
        for rows in 2, 8, 9:
            assert_array_equal(reader.read(columns.as_table(table[:rows]))[0], expected[:rows])


def test_a_warning_if_most_levels_are_unseen():
    reader, _ = learn(frame(["Good", "Fair"] * 50))
    reader.read(frame(["Good", "Fair", "Poor", None, None] * 4))
    for copies in 1, 20:
        with pytest.warns(UserWarning, match="Column 'x'.*'Poor'"):
            reader.read(frame(["Good", "Poor", "Poor"] * copies))


def test_no_warning_for_levels_that_hardly_recur():
    learn(frame(["constant"] * 50))[0].read(frame(["new"] * 50))
    for names in range(200), [*range(200), *range(20)]:
        reader, _ = learn(frame([f"name {k}" for k in names] + [None] * 900))
        reader.read(frame([f"new {k}" for k in range(50)]))
    reader, _ = learn(frame([f"name {k}" for k in [*range(20), *[0, 1] * 90]]))
    reader.read(frame(["new"]))  # one row in ten has a new level
    with pytest.warns(UserWarning, match="50 of its 50 rows"):
        reader.read(frame(["new"] * 50))


def test_no_warning_for_the_ids_of_new_groups_or_of_copied_rows():
    X, y = mixed(200)
    X, later = (X.assign(id=[f"{word} {k // 5}" for k in range(200)]) for word in ("old", "new"))
    TabularRegressor(random_state=0, effort=0.1).fit(X, y, groups=X["id"]).predict(later)
    twice = np.arange(200).repeat(2)
    X = X.assign(id=[f"old {k}" for k in range(200)])
    TabularRegressor(random_state=0, effort=0.1).fit(X.iloc[twice], y[twice]).predict(later)


def test_a_warning_if_no_column_can_be_used():
    X = pd.read_csv(io.StringIO("age;town\n" + "".join(f"{k};Bern\n" for k in range(30))))
    with pytest.warns(UserWarning, match="No column of X"):
        TabularRegressor(effort=0.1).fit(X, range(30))


def test_a_date_has_the_same_day_of_the_year_in_every_year():
    for date, day in ("01-01", 0), ("02-28", 58), ("03-01", 60), ("12-31 23:59", 365):
        times = pd.DatetimeIndex([f"{year}-{date}" for year in range(1890, 2110)])
        assert_array_equal(encoding.calendar(np.array([seconds(times)]))[2], day)
    assert np.isnan(encoding.calendar(np.array([[np.nan]]))).all()


def test_fixed_holidays_are_learnt():
    days = pd.date_range("2005-01-01", "2016-12-31")
    is_holiday = days.strftime("%m-%d").isin(["05-01", "07-14", "11-11", "12-25"])
    y = 10 - 5 * is_holiday + 0.3 * np.random.default_rng(0).normal(size=len(days))
    before = days.year < 2015
    model = TabularRegressor(random_state=0).fit(frame(days[before]), y[before])
    assert_allclose(model.predict(frame(days[~before & is_holiday])), 5, atol=1)


def test_a_model_keeps_its_spellings_and_reports_them(tmp_path):
    def untidy(X):
        return X.assign(
            amount=X["amount"].str.replace(",", ".") + ",00 €",
            day=pd.to_datetime(X["day"]).dt.strftime("%d/%m/%Y"),
            id=[f"row {k}" for k in range(len(X))],
            same=1,
            empty=None,
        )

    (X, y), (X_test, y_test) = spelt(), spelt(seed=1)
    TabularRegressor(random_state=0).fit(untidy(X), y).save(tmp_path / "model")
    model = TabularRegressor.load(tmp_path / "model")
    assert rmse(model, untidy(X_test), y_test) < 0.5
    assert_array_equal(model.predict(untidy(respelt(X_test))), model.predict(untidy(X_test)))
    assert model.columns_.T.to_dict("list") == {
        "grade": ["category", "3 levels", ""],
        "code": ["category", "3 levels", ""],
        "wait": ["category", "3 levels", ""],
        "amount": ["number", "decimal comma, unit €", ""],
        "day": ["date", "day first", ""],
        "id": ["category", "", "no value repeats"],
        "same": ["number", "", "it is constant"],
        "empty": ["category", "", "it is empty"],
    }


@pytest.mark.parametrize(
    ("save", "change"),
    [
        ({"date_format": "%d.%m.%Y", "decimal": ",", "quoting": 1}, str),
        ({"date_format": "%d %B %Y", "na_rep": "-"}, str),
        ({"date_format": "%m/%d/%y"}, lambda text: text.replace(",", ", ")),
        ({}, lambda text: text.translate({c: FULL_WIDTH[c] for c in map(ord, "0123456789")})),
    ],
)
def test_a_csv_in_another_form_has_the_same_values(save, change):
    X = mixed(100)[0][["size", "day", "count", "colour"]].round({"size": 4})
    saved = pd.read_csv(io.StringIO(change(X.to_csv(index=False, **save))))
    found, expected = (inference.learn_columns(each, set(), np.arange(100)) for each in (saved, X))
    assert_allclose(found[1], expected[1], rtol=1e-12)
