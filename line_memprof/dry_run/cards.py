"""The cards that a dry run can pretend to be."""

from __future__ import annotations

import dataclasses
import re

from line_memprof.errors import MemprofError

MIB = 2**20
MOST_CARDS = 64  # kMaxDevices in csrc/dry_run/card.h
LARGEST_CAPACITY = 2**44  # so that all of a card fits in the host's address space


@dataclasses.dataclass(frozen=True)
class Card:
    name: str
    capacity: int
    context_bytes: int  # what a fresh CUDA context takes
    capability: tuple[int, int]
    multiprocessors: int
    shared_memory: int  # the most that one thread block may ask for

    def with_capacity(self, capacity: int) -> Card:
        """The same card with another amount of memory, of which the context takes at most half."""
        if not 4 * MIB <= capacity <= LARGEST_CAPACITY:
            raise MemprofError(f"A pretend GPU cannot have {capacity:,} bytes. Give --gpu-memory a size such as 24GiB.")
        return dataclasses.replace(self, capacity=capacity, context_bytes=min(self.context_bytes, capacity // 2))

    def to_environment(self, count: int) -> str:
        """The form that csrc/dry_run/card.cpp reads."""
        if count > MOST_CARDS:
            raise MemprofError(f"A dry run has at most {MOST_CARDS} GPUs. Lower --gpu-count.")
        figures = (count, self.capacity, self.context_bytes, *self.capability, self.multiprocessors, self.shared_memory)
        return " ".join(map(str, (*figures, self.name)))


# The H100's figures were read from a real card, and so was the H200's context. The other capacities are the totals in
# torch's out-of-memory messages, the lowest where they differ. The other contexts are estimates, from the chips' sizes.
H100 = Card("NVIDIA H100 80GB HBM3", 85_017_493_504, 552_402_944, (9, 0), 132, 232_448)
CARDS = {
    "T4": Card("Tesla T4", 14_913 * MIB, 105 * MIB, (7, 5), 40, 65_536),
    "V100-16GB": Card("Tesla V100-SXM2-16GB", 16_160 * MIB, 310 * MIB, (7, 0), 80, 98_304),
    "L4": Card("NVIDIA L4", 22_563 * MIB, 190 * MIB, (8, 9), 58, 101_376),
    "L40S": Card("NVIDIA L40S", 45_589 * MIB, 430 * MIB, (8, 9), 142, 101_376),
    "A10G": Card("NVIDIA A10G", 22_590 * MIB, 255 * MIB, (8, 6), 80, 101_376),
    "A40": Card("NVIDIA A40", 45_416 * MIB, 265 * MIB, (8, 6), 84, 101_376),
    "A100-40GB": Card("NVIDIA A100-SXM4-40GB", 40_442 * MIB, 420 * MIB, (8, 0), 108, 166_912),
    "A100-80GB": Card("NVIDIA A100-SXM4-80GB", 81_050 * MIB, 420 * MIB, (8, 0), 108, 166_912),
    "RTX3090": Card("NVIDIA GeForce RTX 3090", 24_250 * MIB, 260 * MIB, (8, 6), 82, 101_376),
    "RTX4090": Card("NVIDIA GeForce RTX 4090", 24_080 * MIB, 390 * MIB, (8, 9), 128, 101_376),
    "RTX5090": Card("NVIDIA GeForce RTX 5090", 32_100 * MIB, 515 * MIB, (12, 0), 170, 101_376),
    "RTX-A6000": Card("NVIDIA RTX A6000", 48_676 * MIB, 265 * MIB, (8, 6), 84, 101_376),
    "RTX-PRO-6000": Card("NVIDIA RTX PRO 6000 Blackwell", 97_250 * MIB, 570 * MIB, (12, 0), 188, 101_376),
    "H20": Card("NVIDIA H20", 97_285 * MIB, 325 * MIB, (9, 0), 78, 232_448),
    "H100": H100,
    "H200": dataclasses.replace(H100, name="NVIDIA H200", capacity=143_155 * MIB),
    "B200": Card("NVIDIA B200", 182_631 * MIB, 615 * MIB, (10, 0), 148, 232_448),
}


def named(name: str) -> Card:
    def plain(text: str) -> str:
        return "".join(filter(str.isalnum, text.upper()))

    for known, card in CARDS.items():
        if plain(known) == plain(name):
            return card
    raise ValueError(
        f"There is no card named {name!r}. Choose from {', '.join(CARDS)}, and add --gpu-memory to resize it"
    )


def options_for(name: str, capacity: int, capability: tuple[int, int]) -> list[str]:
    """The options that make a dry run's card most like this one.

    The compute capability matters most. It decides which kernels torch chooses, and attention's differ by gigabytes.
    """

    def distance(known: str) -> tuple[int, int, bool, bool, int]:
        card = CARDS[known]
        majors_apart, minors_apart = (abs(one - other) for one, other in zip(card.capability, capability, strict=True))
        chip = next(word for word in re.split("[ -]", card.name) if any(map(str.isdigit, word)))
        is_other_chip = chip not in re.split("[ -]", name)
        return majors_apart, minors_apart, card.name != name, is_other_chip, abs(card.capacity - capacity)

    nearest = min(CARDS, key=distance)
    is_as_large = abs(CARDS[nearest].capacity - capacity) < capacity / 200
    return ["--gpu", nearest] + ["--gpu-memory", f"{capacity // MIB}MiB"] * (not is_as_large)


def option_name(card: Card) -> str:
    return next(name for name, known in CARDS.items() if known.name == card.name)
