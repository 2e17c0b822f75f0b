import numpy as np
import pytest

import mts_torch as mts
from mts_torch.sensor.expression import on_arrays, parse_expression

A, B, NAN = np.array([4.0, 0.0, -1.0, np.nan]), np.array([2.0, 0.0, 3.0, 1.0]), np.nan


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a", A),
        ("a / b", [2, NAN, -1 / 3, NAN]),
        ("1 / (1 / a)", [4, NAN, -1, NAN]),
        ("min(1 / a, b, 5)", [0.25, NAN, -1, NAN]),
        ("a ** 0", [1, 1, 1, NAN]),
        ("2 * a ^ 2 + -b", [30, 0, -1, NAN]),
        ("log(a) / ln(2) + log10(1e2)", [4, NAN, NAN, NAN]),
        ("sqrt(a) * abs(-b)", [4, 0, NAN, NAN]),
        ("b ** b ** 999", [NAN, 1, NAN, 1]),
        ("`FI-1 [t/h] #2` - 'FI-1 [t/h] #2'\n + yield * TI1.PV", A * B),
    ],
)
def test_values_and_missing_values(text, expected):
    values = {"a": A, "b": B, "FI-1 [t/h] #2": B, "yield": A, "TI1.PV": B}
    np.testing.assert_allclose(parse_expression("r", text).evaluate(values, on_arrays), expected)


@pytest.mark.parametrize(
    "text",
    [
        *("", "2", "a +", "a; b", "a = b", "a # b", "a > b", "a if b else a", "a[0]", "[a]", "lambda: a", "a % b"),
        *("__import__('math')", "(a).real", "a.conjugate()", "abs(x=a)", "abs(a, b)", "max(a)", "max(*a)", "a * 1j"),
        *("a * ''", "a + 9**9**9", "a << 99", "a + 1" + "0" * 400, "-" * 1900 + "a", "(" * 900 + "a", "a" * 2001, 2),
    ],
    ids=lambda text: str(text)[:20],
)
def test_anything_else_is_refused_before_any_data(text):
    with pytest.raises(mts.InputError, match="'r'"):
        mts.SoftSensor("y", 0, calculated={"r": text})
