"""Advice as JSON, and for a terminal."""

from __future__ import annotations

import shlex
from typing import Any

from line_memprof.data.places import short_place
from line_memprof.data.secrets import Hider
from line_memprof.editing.edits import Harm
from line_memprof.planning import wording
from line_memprof.planning.advice import plan
from line_memprof.planning.advice.advising import Advice
from line_memprof.planning.advice.trying import NONE, Edits, Trials
from line_memprof.reports import moment
from line_memprof.sizes import readable
from line_memprof.terminal import Styled, Terminal

_COLOURS = {"+": "green", "-": "red", "@": "dim"}
_FLOOR_ROWS = 8
INTERRUPTION = "The search was interrupted, so this is the best plan so far."
_HIDDEN_SECRET = (
    "A secret beside an edit is hidden here, so that patch will not apply as shown. "
    "The file that --patch writes does apply, and holds the secret."
)


def _patch_text(trials: Trials, edits: Edits) -> str:
    return trials.patched(edits).diff(hides_secrets=True).decode(errors="surrogateescape")


def _command(trials: Trials, edits: Edits) -> list[str]:
    command = trials.patched(edits).command
    return Hider(command).in_command(command)


def how_to_apply(trials: Trials, edits: Edits) -> dict[str, Any]:
    variables = trials.patched(edits).variables
    return {"patch": _patch_text(trials, edits), "command": _command(trials, edits), "environment": variables}


def _how_to_run(trials: Trials, edits: Edits) -> str | None:
    """None if that is as before."""
    patched = trials.patched(edits)
    if patched.command == trials.job.program and not patched.variables:
        return None
    command = _command(trials, edits)
    command = ["python"] * (command[0].endswith(".py") or command[0] in ("-m", "-c")) + command
    return " ".join(
        [*(f"{name}={shlex.quote(value)}" for name, value in patched.variables.items()), shlex.join(command)]
    )


def _fits(advice: Advice, edits: Edits) -> bool | None:
    """With no card named, it is the default one that is meant."""
    fits = advice.trials.is_known_to_fit(edits)
    return None if fits and _doubt(advice, edits) else fits


def _doubt(advice: Advice, edits: Edits) -> str | None:
    """Only the job as it is has been run with other stand-in values, and that doubt holds for every edit."""
    trials = advice.trials
    if not trials.has_checked_values:
        return "the search was interrupted before uncomputed values were checked"
    is_lower_bound = trials.outcome(NONE).is_lower_bound
    return wording.doubt(trials.outcome(NONE if is_lower_bound else edits), trials.job.card)


def _named(advice: Advice, edits: Edits) -> list[str]:
    families = set(map(advice.trials.family_of, edits))
    return [name for family, name in advice.names.items() if family in families]


def warnings(advice: Advice) -> list[str]:
    trials = advice.trials
    has_secret = any(trials.patched(edits).has_secret for edits in (advice.plan, *advice.changes.values()))
    return trials.outcome(NONE).warnings + [_HIDDEN_SECRET] * has_secret + [INTERRUPTION] * advice.was_interrupted


def progress(trials: Trials, edits: Edits, is_limited: bool) -> list[str]:
    """The lines for a trial that has just ended. An edit that it has proven is shown at once."""
    outcome, options = trials.outcome(edits, is_limited=is_limited), trials.sorted(edits)
    what = (
        " + ".join(edit.kind.name + f" ({edit.strength:.0%})" * (edit.strength < 1) for edit in options) or "as it is"
    )
    where = f", on {wording.card_text(trials.job.card)}" * is_limited
    left = trials.latest_seconds * (trials.waiting / trials.runner.at_once + trials.trials_for_a_plan)
    estimate = f" About {left:.0f} s more." * (left > 0) if edits else f" That took {trials.latest_seconds:.0f} s."
    lines = [f"Trial {len(trials.outcomes)}, {what}{where}: {wording.outcome_text(outcome)}.{estimate}"]
    if (
        len(edits) == 1
        and not (is_limited or outcome.is_serving)
        and options[0] in trials.order
        and plan.saves(trials, edits)
    ):
        added = [line for line in _patch_text(trials, edits).splitlines() if line[0] == "+" and line[:3] != "+++"]
        lines += [f"    {line}" for line in (*added, _how_to_run(trials, edits)) if line]
    return lines


def document(advice: Advice) -> dict[str, Any]:
    trials = advice.trials

    def peaks(edits: Edits) -> dict[str, int]:
        outcome = advice.trials.outcome(edits)
        return {"peak": outcome.peak, "peak_reserved": outcome.peak_reserved}

    def described(edits: Edits) -> dict[str, Any]:
        cost = trials.cost(edits)
        return {
            **how_to_apply(trials, edits),
            **peaks(edits),
            "exact": not trials.effects(edits),
            "may_change": trials.effects(edits),
            "cost": cost.words,
            **{
                key: getattr(cost, key)
                for key in ("extra_compute", "extra_time", "to_host", "to_device", "host_memory")
            },
        }

    changes = [
        {"name": name, **described(run), "together_with": [other for other in _named(advice, run) if other != name]}
        for name, run in zip(advice.names.values(), advice.changes.values(), strict=True)
    ]
    return {
        "baseline": {**peaks(NONE), "fits": _fits(advice, NONE), **wording.coverage_keys(advice.trials.outcome(NONE))},
        "changes": changes,
        "plan": {
            "names": _named(advice, advice.plan),
            **described(advice.plan),
            "fits": _fits(advice, advice.plan),
            **wording.coverage_keys(advice.trials.outcome(advice.plan)),
        },
        "not_tried": [
            {"name": untried.kind.name, "option": untried.option, "reason": untried.reason}
            for untried in advice.untried
        ],
        "left_out": list(dict.fromkeys(edit.kind.name for edit in advice.left_out)),
        "by_hand": [{"edit": finding.get("edit"), "remedy": finding["remedy"]} for finding in advice.by_hand],
        "interrupted": advice.was_interrupted,
        "warnings": warnings(advice),
    }


def write(advice: Advice, terminal: Terminal) -> None:
    trials = advice.trials
    baseline = trials.outcome(NONE)
    terminal.line(
        f"As it is: peak {readable(baseline.peak)}, {readable(baseline.peak_reserved)} reserved.",
        _on_card(advice, NONE),
    )
    terminal.lines([sentence] for sentence in wording.worst_moment(baseline))
    for number, (edit, run) in enumerate(advice.changes.items(), start=1):
        outcome = trials.outcome(run)
        saving = f"peak {readable(outcome.peak)}, saves {readable(baseline.peak - outcome.peak)}"
        if outcome.peak > 0.995 * baseline.peak:
            saved = baseline.peak_reserved - outcome.peak_reserved
            saving = f"{readable(outcome.peak_reserved)} reserved, saves {readable(saved)} of cache"
        terminal.line()
        terminal.line(
            Styled(f"{number}. {advice.names[edit]}: ", "bold"), saving if len(run) == 1 else "saves only in the plan"
        )
        if len(run) == 1:
            terminal.line(f"   Cost: {trials.cost(run).words}. {_results_text(trials, run)}")
            write_edits(trials, run, terminal)
    terminal.line()
    for option, reason in dict.fromkeys((untried.option, untried.reason) for untried in advice.untried):
        terminal.line(f"Not tried: {option}, since {reason}.")
    for finding in advice.by_hand:
        terminal.line(f"To do by hand, at {short_place(finding.get('edit') or finding)}: {finding['remedy']}")
    if names := ", ".join(dict.fromkeys(edit.kind.name for edit in advice.left_out)):
        terminal.line(
            f"Not reached: {names}." if advice.was_interrupted else f"Not needed: {names}. --all tries them too."
        )
    _write_plan(advice, terminal)


def _results_text(trials: Trials, edits: Edits) -> str:
    if not (effects := trials.effects(edits)):
        return "Results are unchanged."
    return f"Results {'may ' * (trials.harm(edits) is Harm.SLIGHT)}change: {'; '.join(effects)}."


def write_edits(trials: Trials, edits: Edits, terminal: Terminal) -> None:
    for line in _patch_text(trials, edits).split("\n")[:-1]:
        terminal.line("   ", Styled(line.removesuffix("\r"), _COLOURS.get(line[0])))
    if command := _how_to_run(trials, edits):
        terminal.line("   Run it as: ", Styled(command, "green"))


def _on_card(advice: Advice, edits: Edits) -> str:
    card, doubt = advice.trials.job.card, _doubt(advice, edits)
    if not advice.has_card:
        return f" It may need more: {doubt}." * bool(doubt)
    if (fits := advice.trials.is_known_to_fit(edits)) is None:
        return f" Not known whether it fits on {wording.card_text(card)}: the search was interrupted."
    if not fits:
        return f" It does not fit on {wording.card_text(card)}."
    if doubt:
        return f" Not known whether it fits on {wording.card_text(card)}: {doubt}."
    outcome = advice.trials.outcome(edits)
    if outcome.peak_reserved > outcome.room_on(card):
        outcome = advice.trials.outcome(edits, is_limited=True)
    return " " + wording.on_card(card, outcome)


def _write_plan(advice: Advice, terminal: Terminal) -> None:
    trials, chosen = advice.trials, advice.plan
    outcome, is_short = trials.outcome(chosen), advice.has_card and not trials.is_known_to_fit(chosen)
    if chosen:
        text = f"Plan: {' + '.join(_named(advice, chosen))}. Peak {readable(outcome.peak)}."
        terminal.line(Styled(f"{text} {_results_text(trials, chosen)}{_on_card(advice, chosen)}", "bold"))
    elif advice.has_card and not is_short:
        terminal.line(Styled("Plan: no edit is needed.", "bold"))
    else:
        unchanged = " and left results alone" * (not advice.has_card)
        terminal.line(Styled(f"Plan: none. No edit that was tried lowered the peak{unchanged}.", "bold"))
    if len(chosen) > 1:
        terminal.line(f"   Cost: {trials.cost(chosen).words}.")
        write_edits(trials, chosen, terminal)
    if not is_short or advice.was_interrupted:
        return
    device = outcome.device
    if advice.untried or advice.by_hand:
        terminal.line(
            f"It may fit with what was not tried, above. Its peak is now {moment.kinds(device['at_peak_kinds'])}:"
        )
    else:
        terminal.line(
            f"Nothing that advise knows made it fit. What is left is {moment.kinds(device['at_peak_kinds'])}:"
        )
    terminal.lines(moment.share_rows(device["at_peak_shares"], outcome.peak, _FLOOR_ROWS))
    shardable = sum(device["at_peak_kinds"].get(kind, 0) for kind in ("parameter", "gradient", "optimizer"))
    if outcome.peak - shardable < outcome.room_on(trials.job.card):
        terminal.line("Or shard it over several GPUs: `memprof fit --world-size {}` gives how many.")
