"""What a remedy changes a job through: it finds the source of a trial's calls, and the places of their options."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

import libcst as cst

from line_memprof.data.calls import Call, Site
from line_memprof.editing import configs, patterns
from line_memprof.editing import source as sources
from line_memprof.editing.changes import Change, as_code
from line_memprof.editing.edits import Edit, EditKind, Proposal, Untried
from line_memprof.editing.options import Options
from line_memprof.editing.source import Source

_MOST_PLACES_TRIED = 3
_SAVED_WITH_A_MODEL = {
    ("model_type",),
    ("_class_name",),
    ("transformers_version",),
    ("tokenizer_class",),
    ("pre_tokenizer",),
}


def _is_in_current_folder(path: str) -> bool:
    """Only such a file can be in a patch."""
    return path.startswith(os.getcwd().rstrip(os.sep) + os.sep)


class Editor:
    patterns = patterns  # remedies cannot import it, since it needs libcst

    def __init__(self, main_file: str | None, command: Sequence[str], files: Sequence[str]) -> None:
        """`files` are the user's source files that the job ran, and the config files that it read."""
        self.main_file = main_file
        paths = list(filter(_is_in_current_folder, dict.fromkeys(map(os.path.realpath, files))))
        read = list(filter(None, (configs.load(path) for path in paths if not path.endswith(".py"))))
        saved = [config for config in read if not _SAVED_WITH_A_MODEL.isdisjoint(config.entries)]
        model_folders = {os.path.dirname(config.path) for config in saved} - {os.getcwd()}
        self.options = Options(
            command,
            [one for one in read if one not in saved and os.path.dirname(one.path) not in model_folders],
            list(filter(None, (sources.load(path) for path in paths if path.endswith(".py")))),
        )

    def source(self, path: str | None) -> Source | None:
        path = os.path.realpath(path) if path else ""
        return sources.load(path) if _is_in_current_folder(path) else None

    def call_at(self, site: Site) -> tuple[Source, cst.Call] | None:
        source = self.source(site.file)
        node = source.call_at(site) if source else None
        return (source, node) if source and node else None

    def written(self, calls: list[Call]) -> list[tuple[Source, cst.Call]]:
        """Those of the calls that the user wrote in source that can be edited, each once."""
        return list(dict.fromkeys(filter(None, (self.call_at(call.stack[0]) for call in calls if call.is_direct))))

    def statement(self, site: Site) -> tuple[Source, cst.BaseStatement] | None:
        source = self.source(site.file)
        statement = source.statement_at(site.lineno) if source else None
        return (source, statement) if source and statement else None

    def assignment(self, call: Call) -> tuple[Source, cst.BaseStatement, str] | None:
        """The innermost of the user's statements that led to the call and assigns a variable, with that variable."""
        for source, statement in filter(None, map(self.statement, call.stack)):
            if variable := source.assigned_variable(statement):
                return source, statement, variable
        return None

    def object_used(self, inference: Call) -> tuple[Source, cst.BaseStatement, str] | None:
        """The user's statement that reached a model, and the variable that it went through, such as a pipeline."""
        if not inference.stack:
            return None
        call, statement = self.call_at(inference.stack[0]), self.statement(inference.stack[0])
        is_by_method = inference.options.get("pipelines_method") != "__call__"
        variable = call and call[0].object_called(call[1], is_by_method=is_by_method)
        return (*statement, variable) if statement and variable else None

    def loading_call(self, model: Call) -> tuple[Source, cst.Call] | None:
        """The user's call of a library that made the model, if that is one which takes loading options."""
        found = self.call_at(model.stack[0]) if model.stack else None
        return found if found and found[0].called_name(found[1]) in ("from_pretrained", "from_config") else None

    def places(self, call: Call, name: str, value: Any) -> list[Change]:
        written = next(iter(self.written([call])), None)
        if call.what == "accelerator" and not (written and written[0].argument(written[1], name)):
            return self.options.of_launcher(name, value) or self.options.places(call, written, name, value)
        return self.options.places(call, written, name, value)

    def set_options(self, kind: EditKind, *settings: tuple[list[Call], dict[str, Any]]) -> Proposal:
        """Gives each list of calls its options, wherever those are set."""
        wanted = [
            (call, name, value) for calls, options in settings for call in calls for name, value in options.items()
        ]

        def took_effect(calls: list[Call]) -> bool:
            found = [(call.what, *option) for call in calls for option in call.options.items()]
            return all((call.what, name, value) in found for call, name, value in wanted)

        option = ", ".join(dict.fromkeys(f"{name}={as_code(value)}" for _, name, value in wanted))
        return self.in_turn(kind, option, [self.places(*one) for one in wanted], took_effect)

    def in_turn(
        self, kind: EditKind, option: str, places: list[list[Change]], took_effect: Callable[[list[Call]], bool]
    ) -> Proposal:
        """Each list has the likely places of one option. An edit takes the first of each, and then the next."""
        if not (places and all(places)):
            return Untried(kind, option, "a library sets it, or a file outside the current folder")
        edit = None
        for attempt in reversed(range(min(max(map(len, places)), _MOST_PLACES_TRIED))):
            changes = tuple(own[min(attempt, len(own) - 1)] for own in places)
            edit = Edit(kind, changes, option, took_effect, edit)
        assert edit
        return edit
