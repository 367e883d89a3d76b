"""Has pushes to a model hub do nothing, and answers as the hub would, so that the job goes on."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from line_memprof import patches
from line_memprof.dry_run import scratch
from line_memprof.import_hook import when_imported

_OWNER = "line-memprof-dry-run"  # of a repository that is named with none, which the hub gives to whoever is logged in
_COMMIT = "0" * 40

Original = Callable[..., Any]


def install() -> None:
    patches.HUB_NEW_REPOSITORY.wrap(_create_repository)
    patches.HUB_COMMITS.wrap(_commit)
    patches.HUB_OTHER_CHANGES.wrap(lambda *_, **__: None)
    patches.HUB_CARD_CHECK.wrap(lambda *_, **__: None)
    patches.HUB_REPOSITORY_INFO.wrap(_repository_info)
    patches.HUB_REPOSITORY_FILES.wrap(_repository_files)
    patches.HUB_FILE_TO_CACHE.wrap(_download)
    when_imported("huggingface_hub.hf_api", _bind_functions_again)


def _bind_functions_again(module: ModuleType) -> None:
    """`create_repo` and the module's other functions are methods of one HfApi, bound before they were wrapped."""
    for name, function in list(vars(module).items()):
        if inspect.ismethod(function) and isinstance(function.__self__, module.HfApi):
            setattr(module, name, getattr(function.__self__, function.__name__))


def _hub(module: str) -> ModuleType:
    return sys.modules[f"huggingface_hub.{module}"]


def _arguments(method: Original, *args: Any, **kwargs: Any) -> dict[str, Any]:
    return inspect.signature(method).bind(*args, **kwargs).arguments


def _address(api: Any, call: dict[str, Any]) -> str:
    """Of the repository that a call names."""
    repository = call["repo_id"] if "/" in call["repo_id"] else f"{_OWNER}/{call['repo_id']}"
    scratch.record_of("pushed", repository).touch()
    scratch.say_once(f"nothing is pushed to {repository.removeprefix(f'{_OWNER}/')}. Add --allow-network to push it.")
    return f"{api.endpoint}/{_hub('constants').REPO_TYPES_URL_PREFIXES.get(call.get('repo_type'), '')}{repository}"


def _create_repository(method: Original, api: Any, *args: Any, **kwargs: Any) -> Any:
    return _hub("hf_api").RepoUrl(_address(api, _arguments(method, api, *args, **kwargs)), endpoint=api.endpoint)


def _commit(method: Original, api: Any, *args: Any, **kwargs: Any) -> Any:
    call, kind = _arguments(method, api, *args, **kwargs), _hub("hf_api").CommitInfo
    address = _address(api, call)
    fields = {
        "commit_url": f"{address}/commit/{_COMMIT}",
        "commit_message": call.get("commit_message") or "",
        "commit_description": call.get("commit_description") or "",
        "oid": _COMMIT,
        "pr_url": f"{address}/discussions/1" if call.get("create_pr") else None,
        "_endpoint": api.endpoint,
    }
    commit = kind(**{name: value for name, value in fields.items() if name in kind.__dataclass_fields__})
    return api.run_as_future(lambda: commit) if call.get("run_as_future") else commit


# A program reads from a repository that it has just made. The hub has not heard of it, so here it is an empty one.


def _is_pretend(repository: str) -> bool:
    return scratch.record_of("pushed", repository).exists()


def _repository_info(method: Original, api: Any, repo_id: str, **kwargs: Any) -> Any:
    try:
        return method(api, repo_id, **kwargs)
    except _hub("errors").HfHubHTTPError:
        if not _is_pretend(repo_id):
            raise
    kind = _hub("hf_api").DatasetInfo if method.__name__ == "dataset_info" else _hub("hf_api").ModelInfo
    return kind(id=repo_id, sha=_COMMIT, siblings=[])


def _not_pushed(path: str) -> Any:
    return _hub("errors").LocalEntryNotFoundError(f"The dry run did not push {path}.")


def _repository_files(
    method: Original, api: Any, repo_id: str, path_in_repo: str | None = None, **kwargs: Any
) -> Iterator[Any]:
    try:
        yield from method(api, repo_id, path_in_repo, **kwargs)
    except _hub("errors").HfHubHTTPError as error:
        if not _is_pretend(repo_id):
            raise
        if path_in_repo:
            raise _not_pushed(path_in_repo) from error


def _download(download: Original, **request: Any) -> Any:
    try:
        return download(**request)
    except _hub("errors").HfHubHTTPError as error:
        if not _is_pretend(request["repo_id"]):
            raise
        raise _not_pushed(request["filename"]) from error
