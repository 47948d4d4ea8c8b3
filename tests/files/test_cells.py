"""Splitting text into cells, and finding a column's distinct values."""

import csv
import io
from random import Random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from paperdesk.files.infer.values import TEXT, distinct, trimmed
from paperdesk.files.raw_cells import split_cells


@pytest.mark.parametrize("separator", [",", ";", "\t", "|"])
def test_cells_are_those_that_the_csv_module_finds(separator):
    random = Random(0)
    for _ in range(150):
        cells = ["1.5", "", " 2 ", "NA", "007", "é", "a b", "#", "\\"]
        cells += ['"x"', f' "a{separator}b"'] if random.random() < 0.2 else []
        width, is_ragged = random.randint(1, 6), random.random() < 0.3
        widths = [random.randint(0, 5) if is_ragged else width * (random.random() < 0.9) for _ in range(6)]
        text = "".join(separator.join(random.choices(cells, k=count)) + "\n" for count in widths)
        text = text[:-1] if random.random() < 0.5 else text
        rows = list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True))
        found = split_cells((separator.join("01234") + "\n" + text).encode(), separator, {1, 2, 4})
        for at, column in found.items():
            expected = [row[at].strip() if at < len(row) else "" for row in rows]
            assert [cell.strip() for cell in column.to_pylist()] == expected, text


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
@pytest.mark.parametrize("repeats_last", [False, True])
def test_distinct_values_of_a_long_sorted_column(order, repeats_last):
    texts = [f"{number:05}" for number in range(3_000)][order]
    texts += texts[-1:] * repeats_last
    codes, values = distinct(pd.Series(texts, dtype=TEXT))
    assert np.array(values.dropna().tolist())[codes].tolist() == texts
    assert values.count() == 3_000


@pytest.mark.parametrize("space", ["", " ", "\t", "\u00a0", "\u3000"])
def test_any_kind_of_space_is_trimmed(space):
    text = pa.chunked_array([["1.5"], [], [""], [f"{space}2{space}"]], pa.large_string())
    assert trimmed(text).to_pylist() == ["1.5", "", "2"]


@pytest.mark.parametrize("runs", [1, 3, 40])
def test_distinct_times_are_numbered_in_the_order_in_which_they_first_appear(runs):
    random = np.random.default_rng(runs)
    seconds = np.concatenate([np.sort(random.integers(0, 60, 30)) for _ in range(runs)])
    times = pd.Series(pd.to_datetime(seconds, unit="s", utc=True)).convert_dtypes(dtype_backend="pyarrow")
    codes, values = distinct(times)
    expected_codes, expected_values = pd.factorize(times)
    assert codes.tolist() == expected_codes.tolist()
    assert values.tolist() == [*expected_values, pd.NA]
