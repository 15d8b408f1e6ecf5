"""Computing a query's cells on the workers, in large regions that are requested ahead of the reader."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from arraydb_storage import Block, Box, BufferPool, CorruptionError, InputOutputError, Page, SpillFile, Vector
from arraydb_storage.grid import Key, ceil_div, shape_of, whole, within
from arraydb_storage.schema.types import DTYPES

from ..relational.cell_array import CellArray, Over, Visit, Wanted
from ..relational.cells.dense import Canvas, dense, index_in
from ..runtime.run import Run
from ..tensors.sparse.batches import Packed
from .executor import Cluster, Task, release
from .shard_sizes import most_shard_bytes
from .worker import OnCluster, SuppliedPages, unpacked

_SAMPLES, _LISTED_RATIO = 4, 8


def stored_bytes(array: CellArray, run: Run) -> int:
    """The bytes that reading the whole array takes from the database, estimated from a few boxes."""
    wanted = range(len(array.types))
    if array.sparse or not array.cells:
        return 16 * array.population * len(wanted)
    run = replace(run, cluster=None)  # An input that is itself on the workers would declare no pages.
    grid = array.grid(run)
    sides = [len(spans) for spans in grid.spans]
    keys = {np.unravel_index((2 * at + 1) * grid.count // (2 * _SAMPLES), sides) for at in range(_SAMPLES)}
    boxes = [grid.box(tuple(map(int, key))) for key in keys]
    nbytes = sum(page.nbytes for page in {page for box in boxes for page in array.pages(box, wanted, run)})
    return nbytes * array.cells // sum(prod(shape_of(box)) for box in boxes)


class ReadTasks:
    """Makes tasks that each read some boxes of one array. A worker that cannot read the database is sent the pages."""

    def __init__(self, array: CellArray, run: Run) -> None:
        self.cluster: Cluster = run.cluster
        self._array, self._run, self._load = array, run, Counter[str]()
        self.operator, self._folders = self.cluster.operator(array)
        self.direct = self.cluster.roster.all_can_read(self._folders)
        self.most_bytes = most_shard_bytes(self.cluster.thread_memory, run, sent=not self.direct)
        self.worker_run = Run(BufferPool(self.cluster.task_limit(run)).reserve())
        """Pages depend on the memory limit, so they are listed under a worker's."""

    def task(self, work: Callable[[CellArray, Run], Any], boxes: Sequence[Box], wanted: Wanted) -> Task:
        if self.direct:
            return Task("cells", partial(_on_array, work), operator=self.operator, folders=self._folders)

        def pages() -> dict[Page, Any]:
            needed = {page for box in boxes for page in self._array.pages(box, wanted, self.worker_run)}
            return {page: self._run.reservation.peek(page) for page in needed}

        return Task("cells", partial(_on_array, work), [Task("pages", give=pages, load=self._load)], self.operator)

    def close(self) -> None:
        if self.operator:
            self.operator.release()


def _on_array(work: Callable[[CellArray, Run], Any], run: Run, operator: bytes, pages: Any = None) -> Any:
    """Returns `None` if the array needed a page that was not sent, and that the worker cannot read itself."""
    if pages is None:
        run.reservation.passing = False
        return work(unpacked(operator), run)
    run.reservation = SuppliedPages(run.reservation.pool, pages)
    try:
        return work(unpacked(operator), run)
    except (CorruptionError, InputOutputError):
        return None


def _computed(region: Box, wanted: Wanted, array: CellArray, run: Run) -> Block:
    block = dense(array, region, wanted, run)
    return block.to_listed() if region and block.count * _LISTED_RATIO < prod(block.shape) else block


def _folded(
    function: Callable[..., Any], boxes: Sequence[Box], wanted: Wanted, array: CellArray, run: Run
) -> list[Any]:
    results: list[Any] = []
    array.scan(run, wanted, function, results.append, boxes=boxes)
    return results


def scan_on_workers(
    array: CellArray, wanted: Wanted, function: Callable[[Block], Any], consume: Callable[[Any], object], run: Run
) -> bool:
    """`CellArray.scan` for a pure function with small results. False if the array can only be read here."""
    reads = ReadTasks(array, run)
    if not reads.operator:
        return False
    boxes, threads = array.boxes(whole(array.shape), reads.worker_run), reads.cluster.threads
    count = max(2 * threads, ceil_div(stored_bytes(array, reads.worker_run), reads.most_bytes))
    size = ceil_div(len(boxes), count) or 1
    groups = [boxes[start : start + size] for start in range(0, len(boxes), size)]
    works = [partial(_folded, function, some, wanted) for some in groups]
    try:
        tasks = map(reads.task, works, groups, [wanted] * len(groups))
        for done, results in enumerate(reads.cluster.stream(tasks, 2 * threads, run)):
            for result in works[done](array, run) if results is None else results:
                consume(result)
            run.report("Aggregating", done + 1, len(groups))
    finally:
        reads.close()
    return True


@dataclass
class _Region:
    """The cells of a computed region, kept in a page of the buffer pool until each has been read once."""

    packed: Packed
    nulls: Sequence[int]
    has_gaps: bool
    unread: int
    readers: int = 0


class DistributedScan(OnCluster, Over):
    """It is computed on the workers if `pays`, given the stored bytes that it reads, says that is quicker."""

    def __init__(self, source: CellArray, spill: SpillFile, pays: Callable[[int], bool]) -> None:
        super().__init__(source)
        self.local, self._spill, self._pays = source, spill, pays
        self._lock, self._decided, self._asked = threading.Lock(), False, 0
        self._reads: ReadTasks | None = None
        self._folds = False
        self._order: dict[Key, int] = {}
        self._started: dict[tuple[Key, tuple[int, ...]], Task] = {}
        self._arrived: dict[tuple[Key, tuple[int, ...]], _Region] = {}
        self._ahead = 1

    def read(self, box: Box, wanted: Wanted, run: Run, visit: Visit) -> None:
        if run.cluster is None or not self._reads_from_workers(box, run):
            scan = scan_on_workers if self._folds and run.cluster else None
            return self._source.read(box, wanted, replace(run, scan_on_workers=scan), visit)
        for key, in_region, in_box in self._regions.overlaps(box):
            with self._region(key, tuple(wanted), prod(shape_of(within(box, in_box))), run) as (region, vectors):
                shape, part = shape_of(self._regions.box(key)), within(box, in_box)
                arrays = (np.asarray(each.reshape(shape)[in_region]) for each in vectors)
                found = {n: Vector(next(arrays), next(arrays) if n in region.nulls else None) for n in wanted}
                if (block := Block.dense(part, found, next(arrays) if region.has_gaps else None)).count:
                    visit(block)
        return None

    def pages(self, box: Box, wanted: Wanted, run: Run) -> Iterable[Page]:
        return () if run.cluster and self._decide(run) else self._source.pages(box, wanted, run)

    def bounds(self, box: Box, attribute: int) -> tuple[Any, Any] | None:
        return self._source.bounds(box, attribute)

    def close(self) -> None:
        release(self._started.values())
        if self._reads:
            self._reads.close()

    def _reads_from_workers(self, box: Box, run: Run) -> bool:
        """Whether to read a box from the workers. A reader of only a few cells should not wait for a whole region."""
        self._asked += prod(shape_of(box))
        return (
            self._decide(run)
            and not self._folds
            and (run.distribute == "always" or 2 * self._asked >= prod(self._regions.largest))
        )

    def _decide(self, run: Run) -> bool:
        """Decide once what goes to the workers: regions of the result or, if that is small, the input of its
        aggregates.
        """
        with self._lock:
            if not self._decided and self.cells and self._pays(nbytes := stored_bytes(self._source, run)):
                reads, row_bytes = ReadTasks(self._source, run), sum(DTYPES[each].itemsize + 1 for each in self.types)
                count = max(2 * reads.cluster.threads, ceil_div(nbytes, reads.most_bytes))
                self._folds = self.sparse or "text" in self.types or reads.operator is None
                if not self._folds:
                    grid = self._source.grid(reads.worker_run)
                    self._folds = grid.count < count and nbytes > _LISTED_RATIO * self.cells * row_bytes
                    most = max(1, 8 * min(run.chunk_cells, 2 * reads.worker_run.chunk_cells, 1 << 23) // row_bytes)
                    self._regions = grid.coarsen(min(most, self.cells // count) // 2).refine(most)
                    self._order = {} if self._folds else {key: at for at, key in enumerate(self._regions.keys())}
                    self._keys = list(self._order)
                self._reads = reads
            self._decided = True
            return self._reads is not None

    @contextmanager
    def _region(self, key: Key, wanted: tuple[int, ...], cells: int, run: Run) -> Iterator[tuple[_Region, list[Any]]]:
        with self._lock:
            if (region := self._arrived.get((key, wanted))) is None:
                region = self._arrived[key, wanted] = self._fetch(key, wanted, run)
            region.readers, region.unread = region.readers + 1, region.unread - cells
        try:
            with region.packed.pin(run) as vectors:
                yield region, vectors
        finally:
            with self._lock:
                region.readers -= 1
                if region.unread <= 0 and not region.readers:
                    run.reservation.discard([self._arrived.pop((key, wanted)).packed.page])

    def _fetch(self, key: Key, wanted: tuple[int, ...], run: Run) -> _Region:
        """Wait for a region. The number requested ahead grows with each one, so that a LIMIT wastes little."""
        reads = self._reads
        assert reads
        for each in self._keys[self._order[key] :][: self._ahead]:
            has_room = each == key or len(self._started) < self._ahead
            if has_room and (each, wanted) not in self._started and (each, wanted) not in self._arrived:
                box = self._regions.box(each)
                task = self._started[each, wanted] = reads.task(partial(_computed, box, wanted), [box], wanted)
                reads.cluster.start([task], run)
        self._ahead, box = min(4 * self._ahead, 2 * reads.cluster.threads), self._regions.box(key)
        (block,) = reads.cluster.gather([self._started[key, wanted]], run)
        release([self._started.pop((key, wanted))])
        if block is None:
            block = dense(self._source, box, wanted, replace(run, cluster=None))
        elif block.box is None:
            (canvas := Canvas(shape_of(box), self.types, wanted)).paint(index_in(box, block), block)
            block = Block.dense(box, *canvas.finish())
        arrays = [*(each for n in wanted for each in block.vectors[n]), block.present]
        packed = Packed([each.ravel() for each in arrays if each is not None] or [np.zeros(1)], self._spill, run)
        nulls = [n for n in wanted if block.vectors[n].null is not None]
        return _Region(packed, nulls, block.present is not None, prod(shape_of(box)))


@contextmanager
def distributed_scan(array: CellArray, pays: Callable[[int], bool], run: Run) -> Iterator[CellArray]:
    with SpillFile(run.reservation, run.spill_folder) as spill:
        try:
            yield (result := DistributedScan(array, spill, pays))
        finally:
            result.close()
