//! The entry functions that the property tests share with the targets in `fuzz/`. Each takes any bytes, and panics
//! only if it has found a bug.

#[cfg(test)]
mod event_tests;
#[cfg(test)]
mod row_tests;
#[cfg(test)]
mod value_tests;
#[cfg(test)]
mod writing;

use bytes::Bytes;
use sqlflow_sdk::Result;
use sqlflow_sdk::batch::{ColumnBuilder, Operation, RowsBuilder, RowsReader};

use super::event::{HEADER_BYTES, Header, RowsKind};
use super::gtids::Opening;
use super::payload::Payload;
use super::{Cell, Event, Gtids, Kind, Place, RowsEvent, TableMap};
use crate::columns::CatalogColumn;
use crate::form::Form;
use crate::native::NativeTable;
use crate::source::values::{decimal_bytes, read_logged, read_selected};
use crate::wire::Cursor;

/// Takes `input` as an event's type and its body, and then as the text of a set of GTIDs.
pub fn events(input: &[u8]) {
    if let [code, body @ ..] = input {
        read_event(event(*code, body)).ok();
    }
    let text = String::from_utf8_lossy(input);
    [Gtids::of_mysql(&text), Gtids::of_mariadb(&text)].into_iter().flatten().for_each(|set| check_set(&set));
}

/// Takes `input` as the kind of a rows event, a table's forms, its table map and the event.
pub fn rows(input: &[u8]) {
    let mut fields = Cursor(input);
    let mut read = || {
        let (choice, forms, map) = (fields.byte()?, fields.counted_bytes(1)?, fields.counted_bytes(1)?);
        let forms: Vec<_> = forms.as_chunks().0.iter().map(|choice| form(*choice)).collect();
        let operation = [Operation::Insert, Operation::Update, Operation::Delete][usize::from(choice >> 2) % 3];
        let (has_extras, is_compressed) = (choice & 1 != 0, choice & 2 != 0);
        let kind = RowsKind { operation, has_extras, is_compressed, has_partial_json: false };
        cut_rows(&forms, map, fields.0, kind, |cells| {
            for (form, cell) in forms.iter().zip(cells) {
                let Cell::Bytes(bytes) = cell else { continue };
                read_logged(form, bytes, &mut ColumnBuilder::new(form.logical_type().cell_type())).ok();
            }
        })
    };
    read().ok();
}

/// Takes `input` as a form, and a value in the log's encoding and in a query's.
pub fn values(input: &[u8]) {
    let Some((choice, bytes)) = input.split_first_chunk() else { return };
    let form = form(*choice);
    if let Some(cell) = logged_as(&form).2.map_or(Some(bytes), |width| bytes.get(..width)) {
        printed(&form, |column| read_logged(&form, cell, column)).ok();
    }
    printed(&form, |column| read_selected(&form, Some(bytes), column)).ok();
}

fn encode_event(code: u8, body: &[u8]) -> Vec<u8> {
    [&[7, 0, 0, 0, code, 1, 0, 0, 0], &((HEADER_BYTES + body.len()) as u32).to_le_bytes()[..], &[0; 6], body].concat()
}

fn event(code: u8, body: &[u8]) -> Event {
    let Header { kind, seconds, .. } = Header::parse(&encode_event(code, body)).unwrap();
    Event { kind, seconds, body: Bytes::copy_from_slice(body), start: Place::default(), end: Place::default() }
}

fn read_event(event: Event) -> Result<()> {
    if event.kind != Kind::Payload {
        return read_plain_event(&event);
    }
    let mut payload = Payload::open(event)?;
    while let Some(inner) = payload.next()? {
        read_plain_event(&inner)?;
    }
    Ok(())
}

fn read_plain_event(event: &Event) -> Result<()> {
    event.query()?;
    if event.kind.lists_earlier_gtids() {
        check_set(&Gtids::before_file(event)?);
    }
    if let Some(gtid) = Opening::of(event)?.and_then(|opening| opening.gtid) {
        let mut once = Gtids::default();
        once.add(gtid.clone());
        let mut twice = once.clone();
        twice.add(gtid);
        assert_eq!(once, twice);
    }
    Ok(())
}

/// A set is kept in a position's resume token.
fn check_set(set: &Gtids) {
    let kept: Gtids = serde_json::from_slice(&serde_json::to_vec(set).unwrap()).unwrap();
    assert!(kept == *set && set.is_continued_by(&kept));
}

/// Calls `take` with each image, as the decoder cuts them.
fn cut_rows(forms: &[Form], map: &[u8], body: &[u8], kind: RowsKind, mut take: impl FnMut(&[Cell<'_>])) -> Result<()> {
    let column = |form: &Form| CatalogColumn { form: Some(form.clone()), ..CatalogColumn::default() };
    let table = NativeTable { columns: forms.iter().map(column).collect(), hash_columns: 1, ..NativeTable::default() };
    let Some(layout) = TableMap::parse(map)?.layout(&table)? else { return Ok(()) };
    let rows = RowsEvent::parse(body, kind)?;
    let (mut images, mut cells) = (rows.images(), Vec::new());
    while let unread_bytes @ 1.. = images.0.len() {
        for is_second in [false, true].into_iter().take(if kind.operation == Operation::Update { 2 } else { 1 }) {
            rows.cut(&layout, is_second, &mut images, &mut cells)?;
            take(&cells);
        }
        assert!(images.0.len() < unread_bytes, "the decoder would never end");
    }
    Ok(())
}

/// The text of what `read` adds, after its way through a batch.
fn printed(form: &Form, read: impl FnOnce(&mut ColumnBuilder) -> Result<()>) -> Result<String> {
    let types = [form.logical_type().cell_type()];
    let mut builder = RowsBuilder::new(types);
    read(&mut builder.add_row()[0])?;
    Ok(RowsReader::decode(builder.finish().unwrap(), &types).unwrap().get(0, 0).to_string())
}

/// Any that a server's catalog can have.
fn form([choice, first, second]: [u8; 3]) -> Form {
    let labels = || (0..=first % 64).map(|label| label.to_string()).collect();
    let precision = 1 + first % 65;
    match choice % 20 {
        0 => Form::Integer { bytes: [1, 2, 3, 4, 8][usize::from(first % 5)], is_unsigned: second % 2 == 1 },
        1 => Form::Year,
        2 => Form::Bits(1 + first % 64),
        3 => Form::Float,
        4 => Form::Double,
        5 => Form::Decimal { precision, scale: second % (precision.min(38) + 1) },
        6 => Form::Date,
        7 => Form::Time(first % 7),
        8 => Form::DateTime(first % 7),
        9 => Form::Timestamp(first % 7),
        10 => Form::Utf8,
        11 => Form::Latin1,
        12 => Form::Bytes,
        13 => Form::FixedBytes(first),
        14 => Form::Enum(labels()),
        15 => Form::Set(labels()),
        16 => Form::Json,
        17 => Form::Uuid,
        18 => Form::Inet4,
        _ => Form::Inet6,
    }
}

/// A type's code and details in a table map, and the width of its values unless one byte in front gives that.
fn logged_as(form: &Form) -> (u8, Vec<u8>, Option<usize>) {
    let timed = |code, digits: u8, whole: u8| (code, vec![digits], Some(usize::from(whole + digits.div_ceil(2))));
    match *form {
        Form::Integer { bytes, .. } => ([0, 1, 2, 9, 3, 0, 0, 0, 8][usize::from(bytes)], vec![], Some(bytes.into())),
        Form::Year => (13, vec![], Some(1)),
        Form::Bits(bits) => (16, vec![bits % 8, bits / 8], Some(bits.div_ceil(8).into())),
        Form::Float => (4, vec![4], Some(4)),
        Form::Double => (5, vec![8], Some(8)),
        Form::Decimal { precision, scale } => (246, vec![precision, scale], Some(decimal_bytes(precision, scale))),
        Form::Date => (10, vec![], Some(3)),
        Form::Time(digits) => timed(19, digits, 3),
        Form::DateTime(digits) => timed(18, digits, 5),
        Form::Timestamp(digits) => timed(17, digits, 4),
        Form::Utf8 | Form::Latin1 => (15, vec![255, 0], None),
        Form::Bytes => (252, vec![1], None),
        Form::Json => (245, vec![1], None),
        Form::FixedBytes(length) => (254, vec![254, length], None),
        Form::Uuid | Form::Inet4 | Form::Inet6 => (254, vec![254, 16], None),
        Form::Enum(_) => (254, vec![247, 1], Some(1)),
        Form::Set(_) => (254, vec![248, 8], Some(8)),
    }
}
