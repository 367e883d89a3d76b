"""Fits the pretend machine to a serving engine, as the program asks for one."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from line_memprof import patches
from line_memprof.dry_run import CARD_VARIABLE, runtime
from line_memprof.dry_run.cards import Card
from line_memprof.engines import vllm

ANY_COUNT_VARIABLE = "LINE_MEMPROF_DRY_RUN_ANY_COUNT"  # set unless the user has said how many GPUs there are
TRUE_CAPACITY_VARIABLE = "LINE_MEMPROF_DRY_RUN_TRUE_CAPACITY"  # in a trial with no limit: that of the card in question
_SHOWN_VARIABLE = "LINE_MEMPROF_DRY_RUN_SHOWN"  # see csrc/dry_run/card.cpp


def install() -> None:
    patches.VLLM_CONFIG.wrap(_fit_machine)
    vllm.supply_tokens()
    patches.FLASHINFER_BUILD.wrap(lambda *_, **__: _IdleKernels())


def _fit_machine(configure: Callable[..., Any], arguments: Any, *args: Any, **kwargs: Any) -> Any:
    """An engine sizes itself by the card. So a card with no limit shows its true size from now on."""
    if capacity := os.environ.get(TRUE_CAPACITY_VARIABLE):
        os.environ[_SHOWN_VARIABLE] = capacity
    description = os.environ[CARD_VARIABLE]
    if ANY_COUNT_VARIABLE in os.environ and (count := vllm.gpus_wanted(arguments)) > int(description.split()[0]):
        os.environ[CARD_VARIABLE] = Card.from_environment(description).to_environment(count)
    runtime().line_memprof_read_card_again()
    return configure(arguments, *args, **kwargs)


class _IdleKernels:
    """Stands for a module that FlashInfer would compile with nvcc. Its kernels allocate nothing themselves."""

    def __getattr__(self, name: str) -> Callable[..., list[int]]:
        if name.startswith("__"):
            raise AttributeError(name)
        return lambda *_, **__: []  # those that plan a launch give a list, which only the kernels read
