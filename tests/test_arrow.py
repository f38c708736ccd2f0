import numpy as np
import pyarrow as pa

from mcdcli.arrow import from_numpy, text_array, text_bytes, to_flags, to_floats


def test_conversions_equal_arrows_own():
    assert text_array(["", "é", "ab"]) == pa.array(["", "é", "ab"])
    assert text_array([]) == pa.array([], pa.string())
    assert from_numpy(np.arange(6.0)[::2], np.array([True, False, True])) == pa.array([0.0, None, 4.0])
    assert from_numpy(np.array([True, False])) == pa.array([True, False])


def test_slices_and_nulls_are_respected():
    np.testing.assert_array_equal(to_floats(pa.array([1.0, None, 3.0] * 5)[10:13]), [np.nan, 3, 1])
    assert to_flags(pa.array([True, None, False] * 5)[10:13]).tolist() == [False, False, True]
    assert bytes(text_bytes(pa.array(["a", "bc", "d"])[1:2])) == b"bc"
