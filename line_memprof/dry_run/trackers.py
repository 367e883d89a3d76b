"""Has experiment trackers do nothing, so that a job which reports to one goes on with no server.

This is a courtesy: what keeps their data in is the guard, which refuses their connections.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any
from urllib.parse import urlparse

from line_memprof import patches
from line_memprof.dry_run import scratch

# A program can override these, so the calls by which it would are wrapped too.
VARIABLES = {
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def install() -> None:
    patches.WANDB_INIT.wrap(functools.partial(_call_with, "wandb", {"mode": "disabled"}))
    patches.COMET_START.wrap(functools.partial(_call_with, "Comet", {"online": False}))
    patches.COMET_EXPERIMENT.wrap(functools.partial(_call_with, "Comet", {"disabled": True}))
    patches.NEPTUNE_RUN.wrap(functools.partial(_call_with, "Neptune", {"mode": "debug", "with_id": None}))
    patches.CLEARML_OFFLINE.wrap(functools.partial(_call_with, "ClearML", {"offline_mode": True}))
    patches.WANDB_LOGIN.wrap(lambda *_, **__: True)
    patches.COMET_LOGIN.wrap(lambda *_, **__: None)
    patches.MLFLOW_STORES.wrap(_mlflow_store_builder)


def _say_turned_off(tracker: str) -> None:
    scratch.say_once(f"{tracker} is sent nothing. Add --allow-network to report to it.")


def _call_with(tracker: str, forced: dict[str, Any], function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    _say_turned_off(tracker)
    signature = inspect.signature(function)
    call = signature.bind(*args, **kwargs)
    call.arguments.update({name: value for name, value in forced.items() if name in signature.parameters})
    return function(*call.args, **call.kwargs)


def _mlflow_store_builder(find_builder: Callable[..., Any], registry: Any, store_uri: str) -> Any:
    """A store of the run's own takes the place of a server, so the program can read back what it logs."""
    if store_uri != "databricks" and urlparse(store_uri).scheme in ("", "file", "sqlite"):
        return find_builder(registry, store_uri)
    _say_turned_off("MLflow")
    own_uri = (scratch.current() / "mlflow").as_uri()
    return lambda **_: find_builder(registry, own_uri)(store_uri=own_uri)
