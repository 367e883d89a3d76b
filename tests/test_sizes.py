import pytest

from line_memprof.sizes import parse_size, parse_unit, readable


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("2GB", 2 * 10**9),
        ("1.5 gib", 3 * 2**29),
        (" 512m ", 512 * 10**6),
        ("16Gi", 2**34),
        ("0", 0),
        (".5kB", 500),
        ("1e6", 10**6),
        ("1_000 bytes", 1000),
        ("1,000,000", 10**6),
        ("2\u00a0GB", 2 * 10**9),
        (4096, 4096),
    ],
)
def test_sizes_as_people_type_them(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "GB", "-1GB", "1,5 GB", "1,500 MB", "2 gigs", "nan", "1.2.3"])
def test_what_is_not_a_size(text):
    with pytest.raises(ValueError, match="Write it like 2GB"):
        parse_size(text)


def test_units():
    assert [parse_unit(unit).name for unit in (None, "mib", 1e3, "1e9", 1, "G")] == ["MB", "MiB", "kB", "GB", "B", "GB"]
    for unit in ("parsec", 0, 1e-6, ""):
        with pytest.raises(ValueError, match="not a unit of memory"):
            parse_unit(unit)


def test_a_small_size_never_reads_as_zero():
    assert [parse_unit(unit).number(512) for unit in ("B", "MB", "GB")] == ["512", "0.001", "5e-07"]
    assert [readable(size) for size in (512, -4194304, 2**34, None)] == ["512 B", "-4.2 MB", "17.18 GB", "unknown"]
