"""A source and a target for a folder. The host turns batches into typed rows and back, so it needs no Arrow.

Import every module at the top: the component is a snapshot of this program, and has no files to import from later.
"""

import json
import os
import time
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from wit_world import exports
from wit_world.exports.about import Capability, Descriptor, Scheme
from wit_world.exports.source import Snapshot, SourceContext
from wit_world.exports.target import TargetContext
from wit_world.imports import batches, folder, types

import store
from roles import SimpleSource, SimpleTarget, by_reference, fail

NAME = "template"


class About(exports.About):
    def describe(self) -> Descriptor:
        return Descriptor(
            name=NAME,
            version="0.1.0",
            schemes=[Scheme(NAME, None)],
            example_url=f"{NAME}:/data/shop",
            capture_modes=[types.CaptureMode.LOG],
            is_target=True,
            settings_schema=json.dumps({"type": "object", "properties": {}}),
            capabilities=[Capability.FOLDER],
        )


class Source(SimpleSource):
    """The host applies the pipeline's table patterns to what `discover` gives."""

    def open(self, context: SourceContext) -> None:
        self.state = store.state()

    def discover(self) -> types.Catalog:
        return types.Catalog(NAME, "", [store.load_table(table) for table in self.state.tables], [])

    def new_snapshot(self) -> Snapshot:
        return Snapshot(self.position(len(self.state.loaded)), "")

    def split(self, table: types.Table) -> list[str]:
        return [str(commit) for commit, loaded in enumerate(self.state.loaded, 1) if loaded == table.id] or [""]

    def open_chunk(self, snapshot: Snapshot, table: types.Table, chunk: str) -> types.Order:
        lines = store.lines(int(chunk)) if chunk else iter([])
        rows = ([[store.load_cell(cell) for cell in new] for _, new in line["changes"]] for line in lines)
        self.rows = (by_reference(batches.encode_rows(table, batch)) for batch in rows)
        return snapshot.position.order

    def next_rows(self) -> types.Rows | None:
        return next(self.rows, None)

    def open_stream(self, catalog: types.Catalog, start: types.Position, is_main: bool) -> None:
        self.batches = self.stream({table.id: table for table in catalog.tables}, start)
        self.require_same_log(start)

    def next_changes(self, wait_ms: int) -> types.ChangeBatch | None:
        batch = next(self.batches)
        if batch is None:
            time.sleep(wait_ms / 1000)
        return batch

    def head(self) -> types.Order:
        return types.Order(0, store.state().commits)

    def stream(self, tables: dict[int, types.Table], at: types.Position) -> Iterator[types.ChangeBatch | None]:
        while True:
            while at.order.minor == self.require_same_log(at).commits:
                yield None
            at = self.position(at.order.minor + 1)
            for line in (line for line in store.lines(at.order.minor) if line["table"] in tables):
                transaction = types.Transaction(at.order, time.time_ns() // 1000, len(line["changes"]) or 1)
                yield types.ChangeBatch([transaction], encode(tables[line["table"]], line["changes"]), None)
            yield types.ChangeBatch([], types.Changes_Heartbeat(), at)

    def position(self, commit: int) -> types.Position:
        return types.Position(self.state.log, types.Order(0, commit), b"")

    def require_same_log(self, position: types.Position) -> store.State:
        state = store.state()
        if position.source != state.log or position.order.minor > state.commits:
            fail("different-server", "this is not the folder that the pipeline was loaded from")
        return state


def encode(table: types.Table, saved: list[Any]) -> types.Changes:
    """A line with no changes is a truncate."""
    if not saved:
        return types.Changes_Truncate([table.id])
    changes = [batches.Change(at, store.load_row(old), store.load_row(new)) for at, (old, new) in enumerate(saved)]
    rows = by_reference(batches.encode_changes(table, changes))
    return types.Changes_Rows([types.TableChanges(table.id, table.version, rows)])


class Target(SimpleTarget):
    name = NAME

    def open(self, context: TargetContext) -> None:
        self.pipeline = context.pipeline
        self.staged: str | None = None
        self.loading: int | None = None

    def checkpoint(self) -> list[tuple[str, str]]:
        return list(self.own(store.state()).checkpoint.items())

    def preview(self, catalog: types.Catalog, replace_rows: bool) -> types.Plan:
        is_used = store.state().commits > 0 and not replace_rows
        return types.Plan([], ['The folder holds rows. Set existing_rows = "replace".'] if is_used else [], [])

    def claim(self, edits: list[tuple[str, str | None]]) -> int:
        with store.ChangingState() as state:
            state.pipeline, state.epoch = self.pipeline, self.own(state).epoch + 1
            state.edit(edits)
            for name, _ in folder.list_files("staged"):
                folder.remove(f"staged/{name}")
        self.epoch = state.epoch
        return self.epoch

    def prepare(self, catalog: types.Catalog) -> None:
        with store.ChangingState() as state:
            self.require_epoch(state)
            state.log, state.commits, state.loaded = os.urandom(16).hex(), 0, []
            state.tables = [store.save_table(table) for table in catalog.tables]

    def join(self, epoch: int, catalog: types.Catalog) -> None:
        self.epoch, self.tables = epoch, {table.id: table for table in catalog.tables}

    def write_rows(self, table: int, rows: types.Rows) -> None:
        self.loading = table
        decoded = batches.decode_rows(self.tables[table], by_reference(rows))
        self.write(table, [(None, store.save_row(row)) for row in decoded])

    def apply(self, transactions: list[types.Transaction], changes: types.Changes) -> None:
        match changes:
            case types.Changes_Truncate(tables):
                for table in tables:
                    self.write(table, [])
            case types.Changes_Rows(parts):
                decoded = [
                    (part.table, change)
                    for part in parts
                    for change in batches.decode_changes(self.tables[part.table], by_reference(part.rows))
                ]
                for table, run in groupby(sorted(decoded, key=lambda it: it[1].number), key=lambda it: it[0]):
                    self.write(table, [(store.save_row(one.old), store.save_row(one.new)) for _, one in run])
            case _:
                fail("unsupported-change", "this target takes only rows and truncates")

    def commit(self, edits: list[tuple[str, str | None]]) -> None:
        with store.ChangingState() as state:
            self.require_epoch(state)
            state.edit(edits)
            if self.staged:
                if self.loading is not None and len(state.loaded) == state.commits:
                    state.loaded.append(self.loading)
                state.commits += 1
                folder.append_text(self.staged, "", True)
                folder.rename(self.staged, f"{state.commits}.log")
        self.staged = self.loading = None

    def rollback(self) -> None:
        if self.staged:
            folder.remove(self.staged)
        self.staged = self.loading = None

    def forget(self) -> None:
        with store.ChangingState() as state:
            state.pipeline, state.epoch, state.checkpoint = None, self.own(state).epoch + 1, {}

    def write(self, table: int, changes: list[Any]) -> None:
        self.staged = self.staged or f"staged/{os.urandom(16).hex()}"
        folder.append_text(self.staged, json.dumps({"table": table, "changes": changes}) + "\n", False)

    def require_epoch(self, state: store.State) -> None:
        if state.epoch != self.epoch:
            fail("fenced", "another copy of this pipeline has taken over the target, or it was reset")

    def own(self, state: store.State) -> store.State:
        if state.pipeline not in (None, self.pipeline):
            fail("target-not-ready", f"pipeline {state.pipeline} already feeds this folder")
        return state
