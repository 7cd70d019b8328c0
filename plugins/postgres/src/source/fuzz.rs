//! The entry function that pgoutput's property tests share with its target in `fuzz/`.

use super::pgoutput::{Cell, Message, Tuple, parse, parse_row};
use crate::form::MICROS_1970_TO_2000;

/// Takes any bytes as a change, in both framings, and as a whole message. It panics only if it has found a bug.
pub fn pgoutput(input: &[u8]) {
    let (streamed, copied) = (streamed(input), copied(input));
    assert_eq!(parse(&streamed).ok(), parse_row(&copied).ok());
    for message in [parse(&streamed), parse(input), parse_row(input)].into_iter().flatten() {
        assert_eq!(parse(&written(&message)).unwrap(), message);
    }
}

fn streamed(change: &[u8]) -> Vec<u8> {
    [&b"w"[..], &[0; 24], change].concat()
}

fn copied(change: &[u8]) -> Vec<u8> {
    [&[0, 1][..], &(change.len() as u32).to_be_bytes(), change].concat()
}

fn written(message: &Message<'_>) -> Vec<u8> {
    let old_row = |old: &Tuple<'_>| tuple(if old.key_only { b'K' } else { b'O' }, old);
    streamed(&match message {
        Message::Keepalive { sent, wants_reply } => {
            return [&b"k"[..], &sent.0.to_be_bytes(), &[0; 8], &[u8::from(*wants_reply)]].concat();
        }
        Message::Begin { commit_start, committed_at } => {
            let since_2000 = committed_at - MICROS_1970_TO_2000;
            [&b"B"[..], &commit_start.0.to_be_bytes(), &since_2000.to_be_bytes(), &[0; 4]].concat()
        }
        Message::Commit { end } => [&b"C"[..], &[0; 9], &end.0.to_be_bytes(), &[0; 8]].concat(),
        Message::Relation(relation) => {
            let identity = if relation.full_identity { 'f' } else { 'd' };
            let names = format!("{}\0{}\0{identity}", relation.schema, relation.name);
            let count = (relation.columns.len() as u16).to_be_bytes();
            let columns = relation.columns.iter().flat_map(|column| {
                let (type_oid, modifier) = (column.type_oid.to_be_bytes(), column.modifier.to_be_bytes());
                [&[u8::from(column.in_identity)], column.name.as_bytes(), &[0], &type_oid, &modifier].concat()
            });
            [&b"R"[..], &relation.id.to_be_bytes(), names.as_bytes(), &count, &columns.collect::<Vec<_>>()].concat()
        }
        Message::Insert { table, new } => [&b"I"[..], &table.to_be_bytes(), &tuple(b'N', new)].concat(),
        Message::Update { table, old, new } => {
            [&b"U"[..], &table.to_be_bytes(), &old.as_ref().map(old_row).unwrap_or_default(), &tuple(b'N', new)]
                .concat()
        }
        Message::Delete { table, old } => [&b"D"[..], &table.to_be_bytes(), &old_row(old)].concat(),
        Message::Truncate(tables) => {
            let ids: Vec<_> = tables.iter().flat_map(|id| id.to_be_bytes()).collect();
            [&b"T"[..], &(tables.len() as u32).to_be_bytes(), &[0], &ids].concat()
        }
        Message::Remark => b"Y".to_vec(),
    })
}

fn tuple(tag: u8, Tuple { cells, .. }: &Tuple<'_>) -> Vec<u8> {
    let value = |tag: &[u8], bytes: &[u8]| [tag, &(bytes.len() as u32).to_be_bytes(), bytes].concat();
    let written = cells.iter().flat_map(|cell| match cell {
        Cell::Null => b"n".to_vec(),
        Cell::Unchanged => b"u".to_vec(),
        Cell::Text(bytes) => value(b"t", bytes),
        Cell::Binary(bytes) => value(b"b", bytes),
    });
    [tag].into_iter().chain((cells.len() as u16).to_be_bytes()).chain(written).collect()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;
    use crate::source::lsn::Lsn;
    use crate::source::pgoutput::{Relation, RelationColumn};

    fn message<'a>(kind: u8, number: u64, texts: &'a [(u8, String)]) -> Message<'a> {
        let (table, flag) = (number as u32, number >> 63 == 1);
        let cell = |(choice, text): &'a (u8, String)| {
            [Cell::Null, Cell::Unchanged, Cell::Text(text.as_bytes()), Cell::Binary(text.as_bytes())]
                [usize::from(choice % 4)]
        };
        let row = |key_only| Tuple { cells: texts.iter().map(cell).collect(), key_only };
        let column = |(choice, name): &'a (u8, String)| RelationColumn {
            in_identity: choice % 2 == 1,
            name,
            type_oid: table,
            modifier: i32::from(*choice) - 1,
        };
        match kind {
            0 => Message::Keepalive { sent: Lsn(number), wants_reply: flag },
            1 => Message::Begin { commit_start: Lsn(number), committed_at: number as i64 / 2 },
            2 => Message::Commit { end: Lsn(number) },
            3 => Message::Insert { table, new: row(false) },
            4 => Message::Update { table, old: (table % 2 == 1).then(|| row(flag)), new: row(false) },
            5 => Message::Delete { table, old: row(flag) },
            6 => Message::Truncate(texts.iter().map(|(choice, _)| table ^ u32::from(*choice)).collect()),
            _ => {
                let columns = texts.iter().map(column).collect();
                Message::Relation(Relation { id: table, schema: "s", name: "é", full_identity: flag, columns })
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(3000))]

        #[test]
        fn a_message_reads_back_and_a_damaged_one_does_no_harm(
            (kind, number, texts) in (0..8u8, any::<u64>(), vec((any::<u8>(), "[a-zé]{0,6}"), 0..6)),
            damage in vec(any::<(Index, u8)>(), 1..4),
        ) {
            let message = message(kind, number, &texts);
            let whole = written(&message);
            prop_assert_eq!(parse(&whole).unwrap(), message);

            let mut broken = whole.strip_prefix(&streamed(&[])[..]).unwrap_or(&whole).to_vec();
            for (place, byte) in damage {
                *place.get_mut(&mut broken) = byte;
                pgoutput(&broken);
            }
        }
    }
}
