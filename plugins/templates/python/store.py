"""A folder with one numbered file for each commit, which counts once `state.json` says so."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from wit_world.imports import batches, folder, types

from roles import fail

READ_BYTES = 1 << 20
ODDITIES: list[types.Oddity] = [oddity for oddity in types.Oddity if oddity != types.Oddity.ANY_TYPE]


@dataclass
class State:
    pipeline: str | None = None
    epoch: int = 0
    checkpoint: dict[str, str] = field(default_factory=dict)
    # Random, so that no position is taken for one in another folder.
    log: str = ""
    tables: list[dict[str, Any]] = field(default_factory=list)
    commits: int = 0
    # The first commits each load a part of one table. They are the snapshot, and the rest is the stream.
    loaded: list[int] = field(default_factory=list)

    def edit(self, edits: list[tuple[str, str | None]]) -> None:
        edited = self.checkpoint | dict(edits)
        self.checkpoint = {key: value for key, value in edited.items() if value is not None}


def state() -> State:
    return State(**json.loads(folder.read("state.json", 0, 0xFFFF_FFFF) or b"{}"))


class ChangingState:
    """Replaces the state in one step, unless the block fails. A fault is frozen, so `contextlib` cannot pass it on."""

    def __enter__(self) -> State:
        folder.lock()
        self.state = state()
        return self.state

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            folder.remove("state.new")
            folder.append_text("state.new", json.dumps(asdict(self.state)), True)
            folder.rename("state.new", "state.json")
        folder.unlock()


def lines(commit: int) -> Iterator[Any]:
    offset, rest = 0, b""
    while (piece := folder.read(f"{commit}.log", offset, READ_BYTES)) != b"":
        if piece is None:
            fail("bad-file", f"the file {commit}.log is missing")
        offset += len(piece)
        *whole, rest = (rest + piece).split(b"\n")
        yield from map(json.loads, whole)


def save_row(row: list[batches.Cell] | None) -> list[Any] | None:
    return None if row is None else [save_cell(cell) for cell in row]


def save_cell(cell: batches.Cell) -> Any:
    match cell:
        case batches.Cell_Null():
            return None
        case batches.Cell_Absent():
            return {}
        case batches.Cell_Bytes(value):
            return "\\x" + value.hex()
        case _:
            return cell.value


def load_row(row: list[Any] | None) -> list[batches.Cell] | None:
    return None if row is None else [load_cell(cell) for cell in row]


def load_cell(value: Any) -> batches.Cell:
    match value:
        case None:
            return batches.Cell_Null()
        case bool():
            return batches.Cell_Boolean(value)
        case int():
            return batches.Cell_Integer(value) if value < 0 else batches.Cell_Unsigned(value)
        case float():
            return batches.Cell_Float(value)
        case str():
            # The host reads any type from its canonical text, bytes too.
            return batches.Cell_Text(value)
        case _:
            return batches.Cell_Absent()


def save_table(table: types.Table) -> dict[str, Any]:
    columns = [(it.name, type(it.logical_type).__name__, asdict(it.logical_type).get("value")) for it in table.columns]
    return {"id": table.id, "schema": table.schema, "name": table.name, "key": table.key, "columns": columns}


def load_table(saved: dict[str, Any]) -> types.Table:
    domain = types.Domain(None, None, None, None, ODDITIES, None, None, False)
    columns = [
        types.Column(name, getattr(types, kind)(*([types.Digits(**digits)] if digits else [])), "", True, domain)
        for name, kind, digits in saved["columns"]
    ]
    return types.Table(
        saved["id"], 1, saved["schema"], saved["name"], columns, saved["key"], [], [], None, False, 0, "", None, ""
    )
