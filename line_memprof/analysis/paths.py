"""Questions about a Recording's call paths."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator

from line_memprof.data.blocks import Origin
from line_memprof.data.places import short_path
from line_memprof.data.profile import passes_blame
from line_memprof.data.recording import Holding, Location, Recording
from line_memprof.data.schema import Place


def locations_on(recording: Recording, path: int | None) -> list[Location]:
    """Innermost first. The root has none."""
    found = []
    while path is not None:
        if (location := recording.paths[path].location) is not None:
            found.append(recording.locations[location])
        path = recording.paths[path].parent
    return found


def stack(recording: Recording, path: int | None) -> list[Place]:
    """Outermost first."""
    return [location.place for location in reversed(locations_on(recording, path))]


def ancestry(recording: Recording, path: int | None) -> Iterator[int]:
    """The path, and those that led to it."""
    while path is not None:
        yield path
        path = recording.paths[path].parent


def place_of(recording: Recording, path: int | None) -> Place | None:
    return next((location.place for location in locations_on(recording, path)), None)


def calling_line(recording: Recording, path: int | None) -> Location | None:
    """The user's line that led to a path's own, where that one is in a library or a tiny helper."""
    locations = locations_on(recording, path)
    direct = next((one for one in locations if not passes_blame(one.function)), None)
    return None if direct is None or direct is locations[0] else direct


def caller_of(recording: Recording, path: int | None) -> Place | None:
    return line.place if (line := calling_line(recording, path)) else None


def users_line(recording: Recording, path: int | None) -> Place | None:
    """The innermost line of the path that the user can edit."""
    return next((one.place for one in locations_on(recording, path) if not one.function["library"]), None)


def landmark(recording: Recording, origin: Origin) -> Place | None:
    """The user's line that reached some known code most often. Of equals, the first."""
    counts = recording.landmarks.get(origin, {})
    lines = (users_line(recording, path) for path in sorted(counts, key=lambda path: -counts[path]))
    return next(filter(None, lines), None)


def runs_in(recording: Recording, path: int | None, folder: str) -> bool:
    """Whether a library's code is on the path. `folder` is its place among the installed packages."""
    return any(
        short_path(one.function["file"]).startswith(folder)
        for one in locations_on(recording, path)
        if one.function["library"]
    )


def with_callees(recording: Recording, size: Callable[[Holding], int]) -> Counter[tuple[int, str]]:
    """By location and device: a figure of the location's paths, added to that of the paths that they led to."""
    totals: Counter[tuple[int, str]] = Counter()
    for index, path in enumerate(recording.paths):
        for device, holding in path.holdings.items():
            if amount := size(holding):
                totals.update({(location, device): amount for location in locations_reached(recording, index)})
    return totals


def locations_reached(recording: Recording, path: int) -> set[int]:
    """A line that is on the path twice counts once."""
    return {location for one in ancestry(recording, path) if (location := recording.paths[one].location) is not None}
