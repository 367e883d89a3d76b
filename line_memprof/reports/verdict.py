"""A dry run's verdict in words, and the commands that help a job which ran out of memory."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable

from line_memprof.data.profile import ProfileData
from line_memprof.data.schema import Run, Verdict
from line_memprof.data.secrets import HIDDEN
from line_memprof.reports.layout import Row
from line_memprof.sizes import readable
from line_memprof.terminal import Styled, Terminal

_OUTCOMES = {
    "fits": ("fits", "green"),
    "too_close": ("too close to call", "yellow"),
    "does_not_fit": ("does not fit", "red"),
    "unknown": ("not known whether it fits", "yellow"),
}
_DOUBTS = {
    "ended_early": "The program ended early, and had needed {needs} by then.",
    "lower_bound": "It needs at least {needs}, but the peak is only a lower bound.",
    "caught_errors": "Memory ran out, and the program went on.",
    "not_measured": "Reserved memory could not be measured.",
}


def text(profile: ProfileData, size: Callable[[int | None], str] = readable) -> str | None:
    verdict, run = profile.document.get("verdict"), profile.document.get("run")
    if verdict is None:
        return None
    has_engine = "serving" in profile.document and profile.document["serving"]["has_own_process"]
    if has_engine and verdict["needs"] is not None and not verdict["doubt"]:  # it takes whatever the card has
        spare = f"with {size(verdict['headroom'])} to spare"
        return f"Verdict: {_OUTCOMES[verdict['outcome']][0]}. The engine ran its largest prefill and decode, {spare}."
    which_rank = f" This is rank {run['rank']} of {run['world_size']}." if run and "rank" in run else ""
    return _sentences(verdict, size) + which_rank


def _sentences(verdict: Verdict, size: Callable[[int | None], str]) -> str:
    opening, needs = f"Verdict: {_OUTCOMES[verdict['outcome']][0]}", size(verdict["needs"])
    if verdict["doubt"] == "ended_early" and verdict["needs"] is None:
        return f"{opening}. The program ended early."
    if verdict["doubt"] in _DOUBTS:
        return f"{opening}. {_DOUBTS[verdict['doubt']].format(needs=needs)}"
    if verdict["needs"] is None:
        return f"{opening}."
    headroom = size(verdict["headroom"])
    return f"{opening}, with {headroom} of headroom. It needs {needs}, reserved and outside the allocator."


def next_commands(profile: ProfileData, parent: Run | None = None) -> list[tuple[str, str]]:
    """What each is for, and the command. None for code that is no program of its own, such as a notebook's.

    `parent` is the run of the process that started this one.
    """
    run = profile.document.get("run")
    devices = [error["device"] for error in profile.document["ooms"] if error["fatal"]]
    if (engine := profile.document.get("serving")) and "refusal" in engine:
        devices.append(engine["device"])
    if not (run and devices and (card := run["cards"].get(devices[-1]))):
        return []
    size = run.get("world_size", 1)
    program = run if parent is None or (size > 1 and run.get("is_program")) else parent
    if not program.get("is_program") or run.get("is_notebook"):
        return []
    count = max(size, *(int(name.removeprefix("cuda:")) + 1 for name in run["cards"]))
    if engine and engine["has_own_process"]:  # it gets the GPUs that it asks for
        options = []
    elif program is run and size > 1:
        options = ["--world-size", str(size), *(["--rank", str(run["rank"])] if run.get("rank") else [])]
    else:
        options = ["--gpu-count", str(count)] * (count > 1)
    first, *arguments = program["command"]
    words = [*card.get("options", []), *options, first.removeprefix(program.get("folder", "") + os.sep), *arguments]
    note = f" (a secret was hidden: put it back in place of {HIDDEN})" * any(HIDDEN in word for word in words)
    return [
        (f"See what it needs{note}", shlex.join(["memprof", "fit", *words])),
        (f"Find the edits that make it fit{note}", shlex.join(["memprof", "advise", *words])),
    ]


def rows(profile: ProfileData) -> list[Row]:
    sentence = text(profile)
    return [[Styled(sentence, _OUTCOMES[profile.document["verdict"]["outcome"]][1])]] if sentence else []


def write_commands(profile: ProfileData, terminal: Terminal, parent: Run | None = None) -> None:
    for purpose, command in next_commands(profile, parent):
        terminal.line(f"{purpose}: ", Styled(command, "bold"))


def gravest(profiles: list[ProfileData]) -> ProfileData:
    """Of one job's processes. When one rank runs out of memory, the others end early."""

    def gravity(profile: ProfileData) -> tuple[bool, int, int]:
        verdict = profile.document.get("verdict")
        order = ("fits", "too_close", "unknown", "does_not_fit").index(verdict["outcome"]) if verdict else -1
        ran_out = any(error["fatal"] for error in profile.document["ooms"])
        return ran_out, order, -(verdict["headroom"] or 0) if verdict else 0

    return max(profiles, key=gravity)
