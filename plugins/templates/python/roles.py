"""The calls that a simple connector need not think about. Each does what the Rust SDK's default does."""

from typing import NoReturn, Self

from componentize_py_types import Err
from wit_world import exports
from wit_world.exports.source import LogUsage, Revision, Sample, Snapshot
from wit_world.exports.target import Alteration, Rhythm
from wit_world.imports.types import Catalog, Counter, Fault, FaultClass, Oddity, Order, Plan, Position, Rows, Table


def fail(code: str, message: str, advice: str | None = None) -> NoReturn:
    """Stops the pipeline until someone acts."""
    raise Err(Fault(FaultClass.NEEDS_OPERATOR, code, message, advice))


def by_reference(rows: Rows) -> Rows:
    """Stands for a batch that the host has just given. componentize-py never frees `bytes` that it hands over."""
    return Rows(rows.count, b"")


class Lasting:
    """componentize-py makes a new object for each call. This gives it the same one, so that `self` keeps its state."""

    _only: Self

    def __new__(cls) -> Self:
        if "_only" not in vars(cls):
            cls._only = super().__new__(cls)
        return cls._only


class SimpleSource(Lasting, exports.Source):
    """For a log that needs no set-up and is never trimmed."""

    def preview(self, catalog: Catalog, lineage: str | None) -> Plan:
        return Plan([], [], [])

    def prepare(self, catalog: Catalog, lineage: str) -> tuple[Snapshot, list[str]]:
        return self.new_snapshot(), []

    def join(self, catalog: Catalog, lineage: str) -> Snapshot | None:
        return self.new_snapshot()

    def verify(self, catalog: Catalog, start: Position) -> None:
        self.open_stream(catalog, start, False)

    def sample_rows(self, table: Table) -> Sample:
        self.open_chunk(self.new_snapshot(), table, self.split(table)[0])
        rows = self.next_rows()
        return Sample(rows, max(table.estimated_rows, rows.count if rows else 0))

    def log_folder(self) -> str:
        fail("bad-capture-mode", "this source has no log files")

    def next_revision(self) -> Revision | None:
        return None

    def keep_alive(self) -> None:
        pass

    def measure_log(self, applied: Order) -> LogUsage | None:
        return None

    def release(self, through: Position) -> None:
        pass

    def counters(self, catalog: Catalog) -> list[Counter]:
        return []

    def teardown(self, lineage: str | None) -> list[str]:
        return []


class SimpleTarget(Lasting, exports.Target):
    """For a database that holds every value of each column's own type, and has no indexes."""

    name: str

    def adopt(self, catalog: Catalog) -> Catalog:
        for table in catalog.tables:
            if any(key.unlogged_on_delete or key.unlogged_on_update for key in table.foreign_keys):
                fail("unsupported-change", f"table {table.name} has cascades, which this target cannot work out")
            for domain in (column.domain for column in table.columns if column.domain):
                domain.oddities = [oddity for oddity in domain.oddities if oddity != Oddity.ANY_TYPE]
        return Catalog(self.name, "", catalog.tables, [])

    def design(self, catalog: Catalog) -> Catalog | None:
        return None

    def alter(self, catalog: Catalog, alteration: Alteration) -> None:
        fail("not-implemented", "this target cannot alter its tables")

    def commit_rhythm(self) -> Rhythm | None:
        return None

    def missing_indexes(self, table: int) -> list[str]:
        return []

    def build_index(self, table: int, index: str) -> None:
        fail("not-implemented", "this target has no indexes")

    def finish_table(self, table: int) -> None:
        pass

    def finish_load(self) -> list[str]:
        return []

    def cutover(self, counters: list[Counter]) -> list[str]:
        return []

    def read_back(self, table: int) -> Rows | None:
        return None
