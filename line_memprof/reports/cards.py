"""Each card of a job, with all the processes that use it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from line_memprof.data.profile import ProfileData
from line_memprof.sizes import readable
from line_memprof.terminal import Styled, Terminal

_MOST_CARDS, _MOST_USERS = 16, 8


class User(NamedTuple):
    name: str
    device: str
    hostname: str
    peak: int | None
    reserved: int | None
    outside: int | None


def users_by_card(profiles: Mapping[str, ProfileData]) -> dict[str, list[User]]:
    """`profiles` are by name. A card is known by its UUID, since each process may number the cards in its own way."""
    cards: dict[str, list[User]] = defaultdict(list)
    for name, profile in profiles.items():
        if (run := profile.document.get("run")) is None:
            continue
        hostname = run.get("hostname", "")
        for device, figures in profile.document["devices"].items():
            if (card := run["cards"].get(device)) and "uuid" in card:
                footprint = figures.get("footprint")
                outside = footprint["outside"] if footprint and footprint.get("others") is not None else None
                user = User(name, device, hostname, figures["peak"], figures["peak_reserved"], outside)
                cards[hostname + card["uuid"]].append(user)
        for device, idle in run.get("idle_cards", {}).items():
            cards[hostname + idle.get("uuid", device)].append(User(name, device, hostname, 0, 0, idle["used"]))
    return cards


def write(profiles: Mapping[str, ProfileData], terminal: Terminal) -> None:
    """Nothing, if each process has one card and has it to itself."""
    cards = users_by_card(profiles)
    names = [user.name for users in cards.values() for user in users]
    if len(names) == len(cards) == len(set(names)):
        return
    has_hosts = len({user.hostname for users in cards.values() for user in users}) > 1
    ordered = sorted(cards, key=lambda key: (-len(cards[key]), cards[key][0].hostname, cards[key][0].device))
    rows = []
    for key in ordered[:_MOST_CARDS]:
        users = sorted(cards[key], key=lambda user: -(user.peak or 0))
        is_named_alike = all(one[0].device != users[0].device for other, one in cards.items() if other != key)
        label = f"{users[0].hostname} " * has_hosts + users[0].device
        if not (has_hosts or is_named_alike):
            label += f" (GPU-{key.removeprefix(users[0].hostname)[:8]})"
        for user in users[:_MOST_USERS]:
            alias = f" (as {user.device})" * (user.device != users[0].device)
            rows.append([*map(readable, (user.peak, user.reserved, user.outside)), label, user.name + alias])
            label = ""
        if rest := users[_MOST_USERS:]:
            rows.append(["...", "", "", "", f"{len(rest)} more"])
    if rest_of_cards := ordered[_MOST_CARDS:]:
        rows.append(["...", "", "", f"{len(rest_of_cards)} more", ""])
    terminal.line()
    terminal.line(Styled("Each card's users. Their peaks need not have come at the same time.", "bold"))
    terminal.table(["Peak", "Reserved", "Outside", "Card", "Profile"], rows, left=2)
