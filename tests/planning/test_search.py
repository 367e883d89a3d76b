"""The search's choices, on made-up jobs whose every value is known. test_fit.py runs it on torch's allocator."""

import random

import pytest

from line_memprof.dry_run import cards
from line_memprof.dry_run.mishaps import Mishaps
from line_memprof.editing.constant import Constant
from line_memprof.editing.patch import Patched
from line_memprof.errors import MemprofError
from line_memprof.planning import largest
from line_memprof.planning.outcome import Outcome
from line_memprof.planning.search import MOST_RUNS, Axis, Search
from line_memprof.planning.trial import NO_LIMIT

GB = 10**9
CARD = cards.H100.with_capacity(80 * GB)


def options_for(*card):
    return cards.options_for(cards.most_like(*card))


class MadeUp:
    def __init__(self, phases, limit, waste):
        peak = max(phases.values())
        device = {"peak": int(peak), "peak_reserved": int(min(peak * (1 + 2 * waste), limit)), "phases": phases}
        self.warnings = []
        error = {"fatal": True, "file": "job.py", "function": "f", "lineno": 1, "via": None, "requested": 1}
        ooms = [error] * (peak * (1 + waste) > limit)
        self.document = {"devices": {"cuda:0": device}, "ooms": ooms, "run": {"ending": "steps"}}


def searched(phases, axis=None, waste=0.0, refuses=lambda value: False):
    runs = []

    def run(value, is_limited, is_expandable):
        runs.append(value)
        if refuses(value):
            return Outcome([], 1, Mishaps("ValueError", "ValueError: not that one"))
        return Outcome(
            [MadeUp(phases(value), CARD.capacity if is_limited else NO_LIMIT, waste * (not is_expandable))], 0
        )

    search = Search(axis or Axis.of_sizes(1, 2**40), CARD, run)
    search.run()
    assert len(runs) <= MOST_RUNS
    return largest.answer(search, "N", "expandable_segments:True")


@pytest.mark.parametrize("power", [1, 2])
def test_random_jobs_are_found_within_three_percent(power):
    chooser = random.Random(power)
    for _ in range(60):
        weights, waste = chooser.uniform(0.1, 10) * GB, chooser.choice([0, 0.01, 0.03, 0.08])
        unit = 60 * GB / 10 ** chooser.uniform(0.3, 4.5)
        bend = (power - 1) * chooser.uniform(0.1, 10) * unit**2 / (60 * GB)

        def phases(n, weights=weights, unit=unit, bend=bend):
            saved = unit * n + bend * n * n
            backward = max(3 * weights + 1.3 * saved, 4 * weights + 0.1 * saved)
            return {"forward": 3 * weights + saved, "backward": backward, "optimizer": 5 * weights}

        truth = 0
        for step in (2**power for power in reversed(range(20))):
            truth += step * (max(phases(truth + step).values()) * (1 + waste) <= CARD.capacity)
        found = searched(phases, waste=waste)
        answer = found.document["answer"] or 0
        assert truth - max(0.03 * truth, 1) <= answer <= truth, found.document["trials"]
        assert found.document["fails_at"] and not found.document["warnings"], found.document["trials"]


def test_a_straight_line_gives_the_exact_value_and_its_terms():
    found = searched(lambda n: {"setup": 8 * GB + 7_000_000 * n}).document
    assert (found["answer"], found["fixed_bytes"], found["bytes_per_unit"]) == (10285, 8 * GB, 7_000_000)


def test_the_fewest_ranks():
    for sharded in 50, 100, 700, 5000, 30000:
        found = searched(lambda n, sharded=sharded: {"forward": 30 * GB + sharded * GB / n}, Axis.of_ranks(1, 1024))
        assert found.document["answer"] == -(-sharded // 50)
    assert searched(lambda n: {"forward": 90 * GB + GB / n}, Axis.of_ranks(1, 1024)).is_hopeless
    powers = searched(lambda n: {"forward": 900 * GB / n}, Axis.of_ranks(1, 1024), refuses=lambda n: 64 % n)
    assert powers.document["answer"] == 16


def test_what_is_odd_is_reported_as_such():
    def warnings(found):
        return " ".join(found.document["warnings"])

    assert "not monotonic" in warnings(searched(lambda n: {"forward": GB + 40 * GB / n}))
    assert "does not decide" in warnings(searched(lambda n: {"forward": GB * min(n, 5)}))
    short = searched(lambda n: {"forward": GB * n}, refuses=lambda n: n > 40)
    assert 36 <= short.document["answer"] <= 40 and "not for lack of memory: ValueError" in warnings(short)
    eights = searched(lambda n: {"forward": GB * n // 7}, refuses=lambda n: n % 8)
    assert 544 <= eights.document["answer"] <= 560
    ranged = searched(lambda n: {"forward": GB * n}, Axis.of_sizes(3, 30))
    assert ranged.document["answer"] == 30 and "end of the range" in warnings(ranged)
    assert searched(lambda n: {"forward": 90 * GB + n}).is_hopeless
    assert searched(lambda n: {"forward": 50 * GB * n}).document["answer"] == 1
    with pytest.raises(MemprofError, match="not for lack of memory: ValueError"):
        searched(None, refuses=bool)


def test_expandable_segments_are_tried_where_they_may_help():
    assert "73 runs too" in searched(lambda n: {"forward": GB * n}, waste=0.1).sentences[-1]
    assert "would not make 81 run" in searched(lambda n: {"forward": GB * n}).sentences[-1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1"])
def test_a_constant_is_replaced_and_nothing_else_is(tmp_path, encoding):
    def saved(first, second):
        lines = f"# coding: {encoding.removesuffix('-sig')}|"
        lines += f"\xe9, N = '\xe9', {first}|def f():|\tN = 1|if 1:|  N: int = {second}|"
        return lines.replace("|", "\r\n").encode(encoding)

    (path := tmp_path / "job.py").write_bytes(saved("2 * 4", "512"))
    constant = Constant(str(path), "N")
    assert constant.usual == 512 and list(Patched(constant.set_to(7)).contents.values()) == [saved(7, 7)]
    with pytest.raises(MemprofError, match="assigns no NS"):
        Constant(str(path), "NS")


def test_a_real_card_is_given_the_nearest_options():
    for name, card in cards.CARDS.items():
        assert options_for(card.name, card.capacity, card.capability) == ["--gpu", name]
    assert options_for("NVIDIA A100 80GB PCIe", 81_050 * 2**20, (8, 0)) == ["--gpu", "A100-80GB"]
    assert options_for(cards.H100.name, 2**33, (9, 0)) == ["--gpu", "H100", "--gpu-memory", "8192MiB"]


@pytest.mark.parametrize(
    ("name", "capability", "like"),
    [("RTX 4080", (8, 9), (8, 9)), ("RTX 3060", (8, 6), (8, 6)), ("GB300", (10, 3), (10, 3)), ("P100", (6, 0), (7, 0))],
)
def test_an_unlisted_card_keeps_its_capability_and_its_size(name, capability, like):
    _, nearest, *size = options_for(name, 15_000 * 2**20, capability)
    assert cards.CARDS[nearest].capability == like and size == ["--gpu-memory", "15000MiB"]


@pytest.mark.parametrize("waste", [0.005, 0.01, 0.03, 0.08])
def test_rounding_between_close_sizes_does_not_bend_the_terms(waste):
    def phases(size):
        return {"forward": GB + 80_000 * size + random.Random(size).randrange(40_000_000 * (size > 1000) + 1)}

    found = searched(phases, waste=waste).document
    assert found["fixed_bytes"] == pytest.approx(GB, rel=0.1)
    assert found["bytes_per_unit"] == pytest.approx(80_000, rel=0.01)


def test_an_answer_with_untried_values_above_it_says_so():
    def phases(n):
        return {"forward": GB + 1000 * n}

    assert "of those tried" in str(searched(phases, waste=0.15))
    assert "of those tried" not in str(searched(lambda n: {"forward": GB + 10 * GB * n}))
