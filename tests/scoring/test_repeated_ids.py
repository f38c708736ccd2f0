import pyarrow as pa

from mcdcli.scoring.repeated_ids import hashes_of


def test_an_id_has_one_hash_whatever_stands_beside_it():
    ids = ["a", "x" * 3_000_000, "b", "", "x" * 3_000_000, "x" * 2_999_999 + "y", "a"]
    found = hashes_of(pa.array(ids)).tolist()
    assert found == [hashes_of(pa.array([each]))[0] for each in ids if each]
    assert len(set(found)) == 4
