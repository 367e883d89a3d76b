"""Looks through a DataLoader on the CPU, and then gives the program its largest batches and copies of a typical one.

The program still gets the real number of batches. Copies make passes repeat, and cost nothing to skip.
"""

from __future__ import annotations

import copy
import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from line_memprof import patches
from line_memprof.abridging import shapes
from line_memprof.abridging.abridger import Abridger
from line_memprof.abridging.loop import ENDLESS
from line_memprof.abridging.trends import Kind

_SECONDS_WITH_AN_END, _SECONDS_WITH_NO_END = 15, 4
_SECONDS_TO_REPEAT = 1  # a survey that is this quick is made for each epoch, since shuffling makes other batches
_BATCHES_OF_FIXED_SHAPE = 64
_MOST_LARGEST = 3
_MOST_BATCHES_TO_A_STEP = 512


def install(abridger: Abridger) -> None:
    # By data set, since Trainer makes a new loader for each evaluation.
    surveys: dict[tuple[int, object], Survey] = {}

    def iterate(original: Callable[..., Iterator[Any]], loader: Any) -> Iterator[Any]:
        if not abridger.may_listen():  # it feeds another loader
            return original(loader)
        with abridger.fetching():
            return Batches(loader, original(loader), surveys, abridger)

    patches.LOADER.wrap(iterate)


@dataclass
class Survey:
    """What was found among a loader's batches. The last one is kept apart, since it may be short."""

    dataset: Any  # while it is held, no other gets its id
    largest: dict[str, tuple[float, Any]] = field(default_factory=dict)  # for each size, the batch that has most of it
    typical: Any = None
    last: Any = None
    length: float = math.inf
    varies: bool = False
    _sum: float = 0
    _count: int = 0
    _typical_total: float = math.inf

    def add(self, batch: Any, measure: shapes.Measure, *, is_last: bool) -> None:
        for name, size in measure.sizes.items():
            self.varies |= not is_last and size != self.largest.get(name, (size,))[0]
            if size > self.largest.get(name, (-1,))[0]:
                self.varies |= name in self.largest
                self.largest[name] = size, batch
        self._sum, self._count = self._sum + measure.total, self._count + 1
        mean = self._sum / self._count
        if self.typical is None or (not is_last and abs(measure.total - mean) < abs(self._typical_total - mean)):
            self.typical, self._typical_total = batch, measure.total

    def covers(self, measure: shapes.Measure) -> bool:
        return all(size <= self.largest.get(name, (-1,))[0] for name, size in measure.sizes.items())

    def largest_batches(self) -> list[Any]:
        """The largest in all comes first."""
        distinct = {id(batch): batch for _, batch in self.largest.values()}.values()
        return sorted(distinct, key=lambda batch: -shapes.measure(batch).total)[:_MOST_LARGEST]


class Batches:
    def __init__(
        self, loader: Any, real: Iterator[Any], surveys: dict[tuple[int, object], Survey], abridger: Abridger
    ) -> None:
        self._loader, self._real, self._surveys, self._abridger = loader, real, surveys, abridger
        self._key = None, id(loader)
        self._start = abridger.meter.take()
        self._began = abridger.serial = abridger.serial + 1
        self._position = self._given = self._copies = 0
        self._first_sizes: shapes.Measure | None = None
        self._row_lengths: Counter[int] = Counter()
        self._is_left_alone = False
        self._survey: Survey | None = None
        self._queue: deque[Any] = deque()
        self._era = -1  # in which its largest batches were last given
        abridger.owed.pop(self._key, None)

    def __iter__(self) -> Batches:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def __next__(self) -> Any:
        abridger = self._abridger
        if self._is_left_alone:
            return next(self._real)
        with abridger.fetching():
            # Until a model has run, the program may be counting words or averaging pixels, and needs real batches.
            if self._survey is None and self._first_sizes and abridger.meter.take().turns > self._start.turns:
                self._survey = self._surveyed()
            batch = self._from_survey(self._survey) if self._survey else self._real_batch()
        self._position, self._given = self._position + 1, self._given + 1
        if not self._is_left_alone:
            abridger.fetches += 1
            length = self._survey.length if self._survey else math.inf
            abridger.note(self._key, Kind.LOADER, self._position, () if length == math.inf else (int(length),))
        return batch

    def _real_batch(self) -> Any:
        self._note_unsettled()
        before, batch = self._abridger.meter.take(), next(self._real)
        self._row_lengths.update(shapes.row_lengths(batch))
        self._first_sizes, after = shapes.measure(batch), self._abridger.meter.take()
        # Holding such batches would change the GPU's memory, and making them is part of the job.
        self._is_left_alone = self._first_sizes.is_on_gpu or after.has_risen or after.turns > before.turns
        return batch

    def _surveyed(self) -> Survey:
        assert self._first_sizes
        length, key = _length_of(self._loader), (id(self._loader.dataset), _length_of(self._loader))
        known = self._surveys.get(key)
        if known and known.covers(self._first_sizes):
            return known
        survey = Survey(self._loader.dataset)
        began, count = time.monotonic(), self._position
        deadline = began + (_SECONDS_WITH_AN_END if length < math.inf else _SECONDS_WITH_NO_END)
        has_fixed_shapes = length < math.inf and _has_fixed_shapes(self._loader)
        pending = None  # the latest batch, which may turn out to be the last
        for batch in self._real:
            if pending:
                survey.add(*pending, is_last=False)
            self._row_lengths.update(shapes.row_lengths(batch))
            pending, count = (batch, shapes.measure(batch)), count + 1
            is_enough = has_fixed_shapes and not survey.varies and count >= _BATCHES_OF_FIXED_SHAPE
            if is_enough or time.monotonic() > deadline:
                if count < length and (survey.varies or (length < math.inf and not has_fixed_shapes)):
                    self._abridger.doubt(None, "sampled")
                break
        else:
            length = count
        if pending:
            survey.add(*pending, is_last=count == length)
            survey.last = pending[0]
            if pending[1].is_opaque:
                self._abridger.doubt(None, "sampled")
        survey.length = length
        if time.monotonic() > began + _SECONDS_TO_REPEAT:
            self._surveys[key] = survey
        self._note_largest(survey)
        self._abridger.row_lengths = max(self._abridger.row_lengths, self._row_lengths, key=Counter.total)
        self._abridger.note_progress()
        return survey

    def _note_largest(self, survey: Survey) -> None:
        if survey.varies:
            found = shapes.measure(survey.largest_batches()[0])
            text = ", ".join(found.shapes[:_MOST_LARGEST]) or f"{found.total:,.0f} characters or items"
            self._abridger.note_batch(text, found.total)

    def _from_survey(self, survey: Survey) -> Any:
        abridger = self._abridger
        if (owed := round(abridger.owed.pop(self._key, 0))) > 0:
            is_told_to_end = survey.length == math.inf and owed >= ENDLESS
            survey.length = self._position + 2 if is_told_to_end else survey.length
            self._position = max(min(self._position + owed, survey.length - 1), self._position)  # type: ignore[assignment]
        if abridger.is_in_unknown_loop(self._copies) and self._position < survey.length - 1 < math.inf:
            abridger.doubt(None, "stopped")
            abridger.note_progress()
            self._position = int(survey.length) - 1
        if (left := survey.length - self._position) <= 0:
            raise StopIteration
        if abridger.is_skipping:
            return survey.typical if left > 1 else survey.last

        largest = survey.largest_batches() if survey.varies and self._era != abridger.era else []
        if largest and (self._is_warm() or left <= len(largest)):
            # With accumulation, only some passes find gradients from the one before. One of these three will.
            self._queue, self._era = (
                deque([*largest, survey.typical] * 2 + [survey.typical, *largest] + [survey.typical]),
                abridger.era,
            )
        if self._queue or largest:
            self._note_unsettled()
        self._copies += not self._queue
        return _copy_of(self._queue.popleft() if self._queue else survey.typical if left > 1 else survey.last)

    def _note_unsettled(self) -> None:
        self._abridger.unsettled[self._key] = self._began, self._abridger.serial + 1  # that of its next reading

    def _is_warm(self) -> bool:
        """The optimizer has its state by now, if there is one."""
        now = self._abridger.meter.take()
        return now.steps > 0 or now.backwards == self._start.backwards or self._given > _MOST_BATCHES_TO_A_STEP


def _length_of(loader: Any) -> float:
    try:
        return len(loader)
    except (TypeError, NotImplementedError):
        return math.inf


def _copy_of(batch: Any) -> Any:
    """The program may take things out of a batch, or change them."""
    try:
        return copy.deepcopy(batch)
    except (TypeError, RuntimeError):  # it holds an open file, or a tensor with a graph
        return copy.copy(batch)


def _has_fixed_shapes(loader: Any) -> bool:
    """Whether the loader refuses a longer row beside a usual one, or cuts it. Then no unseen row can take more."""
    try:
        row = loader.dataset[0]
        usual = shapes.measure(loader.collate_fn([row, row]))
    except Exception:  # it has no rows by number, or does not join them
        return False
    if loader.batch_size == 1 or not usual.shapes:
        return False
    try:
        return shapes.measure(loader.collate_fn([row, _longer(row)])).sizes == usual.sizes
    except Exception:  # the refusal that we were looking for
        return True


def _longer(row: Any) -> Any:
    """Twice as long along each of its parts' longest axes."""
    if isinstance(row, Mapping):
        return {name: _longer(part) for name, part in row.items()}
    if isinstance(row, str) or (isinstance(row, list) and row and isinstance(row[0], int | float)):
        return row * 2
    if isinstance(row, list | tuple):
        return tuple(map(_longer, row))
    if not (shape := tuple(getattr(row, "shape", ()))):
        return row
    axis = shape.index(max(shape))
    return row[(slice(None),) * axis + (list(range(shape[axis])) * 2,)]
