import re

import pytest
from support import ROOT, pretrained, python

pytest.importorskip("transformers")
EXAMPLE = ROOT / "examples" / "mistral_attention.py"


def figures(table, source):
    """Hits, Mem and Peak of the first row that shows `source`."""
    row = next(row for row in table.splitlines() if source in row)
    return int(row[7:16]), float(row[17:28].strip() or 0), float(row[48:58].strip() or 0)


def test_the_known_values():
    _, eager, sdpa, conclusions = re.split(r"===== [Wes].* =====", python(EXAMPLE).stdout)
    assert figures(eager, "self.q_proj(")[:2] == (1568, pytest.approx(194.5, abs=0.05))
    for projection in ("self.k_proj(", "self.v_proj("):
        assert figures(eager, projection)[:2] == (1568, pytest.approx(48.6, abs=0.05))
    assert figures(eager, "softmax(") == (1568, pytest.approx(0, abs=2), pytest.approx(123, abs=1.5))
    assert figures(sdpa, "scaled_dot_product_attention(")[2] < 10
    assert "softmax" in conclusions.splitlines()[3]


def test_a_checkpoint():
    output = python(EXAMPLE, "--model", pretrained("distilbert/distilgpt2"), "--new-tokens", 2).stdout
    assert "Function: GPT2Attention.forward" in output and figures(output, "softmax(")[0] == 12


def test_the_demo_is_short_and_ends_on_the_point():
    rows = python(EXAMPLE, "--brief", "--layers", 1, "--new-tokens", 2).stdout.splitlines()
    assert len(rows) < 55 and "softmax(" in "".join(rows) and rows[-1].startswith("Fused attention does not")
