import pytest

from line_memprof import statements


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (["a = cat([a, b])"], True),
        (["    self.a = cat(", "        [self.a, b])"], True),
        (["t['x'] = cat([t['x'], b])"], True),
        (["c = cat([a, b])", "a = c"], True),
        (["a = cat([self.a, b])"], False),
        (["a = make(n)"], False),
        (["a = cat(["], False),
    ],
)
def test_feeding_itself(source, expected):
    assert statements.feeds_itself(statements.statements_in(source, 7), 7) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("self.kept.append(x)", True),
        ("kept[i] = x", True),
        ("kept += x", True),
        ("kept.setdefault(k, []).append(x)", True),
        ("other.append(kept)", False),
        ("print('kept.append(x)')", False),
        ("kept.clear()", False),
    ],
)
def test_storing(source, expected):
    assert statements.stores_into(statements.statements_in([source], 1)[0], "kept") == expected


@pytest.mark.parametrize(
    ("source", "hits", "expected"),
    [
        (["a = make(", "    n,", ")"], {7: 8, 8: 4}, {7: 4, 8: 4}),
        (["a = make(", "    n if rare else", "    m,", ")"], {7: 8, 8: 5, 9: 3}, {7: 5, 8: 5, 9: 3}),
        (["a = (", "    b or", "    make()", ")"], {7: 4, 8: 4, 9: 1}, {7: 4, 8: 4, 9: 1}),
        (["for a in b:", "    make()"], {7: 5, 8: 4}, {7: 5, 8: 4}),
        (["a = make([", "    n,"], {7: 2, 8: 1}, {7: 1, 8: 1}),
        (["a = = make(", "    n)"], {7: 2, 8: 1}, {7: 2, 8: 1}),
    ],
)
def test_executions(source, hits, expected):
    assert statements.executions(source, 7, hits) == expected
