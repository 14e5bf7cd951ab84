"""Rows on which expressions are compared: each type's edge cases, and seeded random values."""

import random
from decimal import Decimal

import pyarrow as pa

ROWS = 240
HOUR = 3_600_000_000
NAN, INFINITY = float("nan"), float("inf")

TEXTS = [
    *["", " ", "a", "Ab-cd-ef 1", "  padded  ", "aaa", "baac", "123", "123\n", "12\n3", "a\r\n", "a.b.c", "a_b", "50%"],
    *[
        "back\\slash",
        "it's",
        "Zürich",
        "ÉCOLE",
        "straße",
        "İstanbul",
        "ΟΔΟΣ",
        "日本語",
        "a😀b",
        "٣٤",
        "tab\there",
        "x@y.org",
    ],
]
PARTS = ["", " ", "a", "aa", "-", ".", "b", "ab", "ü", "😀", "Ab", "%", "a%", "_b%", "1"]
NUMBERS = [
    *["0", "1", "-1", "+7", " 42 ", "\t8\n", "007", "1.0", "1.5", "-2.555", ".5", "5.", "1e3", "1E-2", "1.5d", "2f"],
    *["128", "2147483648", "9223372036854775808", "99999999.995", "", "-", "1,5", "1 2", "0x10", "abc", "1e400"],
    *["NaN", "nan", "-NaN", "inf", "-Infinity", "true", "F", " yes ", "no"],
]
TIMES = [
    *[
        "2026",
        "2026-3",
        "2026-3-8",
        "2026-03-08",
        " 2026-03-08 ",
        "2026-03-08T",
        "2026-03-08 x",
        "2026-02-30",
        "26-03-08",
    ],
    *["2026-03-08 2", "2026-03-08 02:30", "2026-03-08 02:30:00", "2026-11-01T01:30:00", "2026-01-04 23:30:45.1234567"],
    *["2026-01-04T23:30:45Z", "2026-01-04 23:30:45+05:30", "2026-01-04 23:30:45 Europe/Oslo", "2026-01-04 24:00:00"],
    *["2026-01-04 23:30Z", "1500-06-01 12:00:00", "0001-01-01", "9999-12-31 23:59:59.999999", "20260308", "08/03/2026"],
    *["8/3/26", "2026-03-08 02:30:00.5", "2026-13-01", "", "soon"],
]
# The hours around the changes of the clocks in New York and on Lord Howe Island in 2026.
CHANGES = [1_772_953_200, 1_793_512_800, 1_775_314_800, 1_791_041_400]
INSTANTS = [0, -1, 1_767_569_445_123_456, -62_135_510_400_000_000, 253_402_200_000_000_000, 7_273_800_000_000_000]
INSTANTS += [second * 1_000_000 + step * HOUR // 2 for second in CHANGES for step in (-48, -10, -2, -1, 0, 1, 48)]


def sample() -> pa.Table:
    rng = random.Random(15)

    def column(kind, edges, draw=None):
        values = [None, None, *edges]
        values += [draw() if draw and rng.random() < 0.7 else rng.choice(values) for _ in range(ROWS - len(values))]
        rng.shuffle(values)
        return pa.array(values, kind)

    def integers(kind):
        most = 2 ** (kind.bit_width - 1) - 1
        return column(
            kind, [0, 1, -1, 7, 15, -25, most, -most - 1], lambda: rng.randint(-most, most) >> rng.randrange(60)
        )

    def floats(kind):
        edges = [0.0, -0.0, 1.0, 0.5, -2.5, 1.005, 2.675, 1e7, 1e-3, 1e-4, 3e9, NAN, INFINITY, -INFINITY]
        return column(kind, edges, lambda: round(rng.uniform(-1, 1) * 10 ** rng.randint(-2, 6), rng.randint(1, 14)))

    def decimals(precision, scale):
        most = 10**precision - 1
        edges = [0, 1, -5, 110, 10**scale, 5 * 10 ** (scale - 1), most, -most]
        unscaled = column(
            pa.string(), map(str, edges), lambda: str(rng.randint(-most, most) // 10 ** rng.randrange(precision))
        )
        return pa.array(
            [text and Decimal(f"{text}e-{scale}") for text in unscaled.to_pylist()], pa.decimal128(precision, scale)
        )

    def instant():
        return rng.randint(-2 * 10**15, 5 * 10**15)

    pairs = [{"a": 1, "b": "x"}, {"a": None, "b": "long text"}, {"a": -3, "b": None}]
    return pa.table(
        {
            "id": pa.array(range(ROWS), pa.int32()),
            "y": integers(pa.int8()),
            "i": integers(pa.int32()),
            "l": integers(pa.int64()),
            "k": column(pa.int32(), range(-4, 13)),
            "n": column(pa.int32(), range(-2, 6)),
            "f": floats(pa.float32()),
            "d": floats(pa.float64()),
            "e": floats(pa.float64()),
            "m": decimals(10, 2),
            "w": decimals(38, 10),
            "b": column(pa.bool_(), [True, False]),
            "s": column(pa.string(), TEXTS),
            "p": column(pa.string(), PARTS),
            "num": column(pa.string(), NUMBERS),
            "tm": column(pa.string(), TIMES),
            "bin": column(pa.binary(), [b"", b"a", "Zürich".encode(), b"abcdefg"]),
            "dt": column(
                pa.date32(), [0, -1, 19_782, 20_484, 20_520, -719_100, 2_932_800], lambda: rng.randint(-9_000, 40_000)
            ),
            "ts": column(pa.timestamp("us", "UTC"), INSTANTS, instant),
            "ntz": column(pa.timestamp("us"), INSTANTS, instant),
            "ints": column(pa.list_(pa.int32()), [[], [1], [1, 2, 3], [None, 2], [5, 4, 3, 2, 1]]),
            "tags": column(pa.map_(pa.string(), pa.int32()), [[], [("a", 1)], [("b", None), ("ab", 2)]]),
            "st": column(pa.struct({"a": pa.int32(), "b": pa.string()}), pairs),
        }
    )
