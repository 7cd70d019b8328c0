use proptest::collection::vec;
use proptest::prelude::*;

use super::writing::{damaged, deflated};
use super::*;

#[derive(Clone, Debug)]
struct Table {
    choices: Vec<[u8; 3]>,
    forms: Vec<Form>,
    /// None is NULL.
    rows: Vec<Vec<Option<Vec<u8>>>>,
    has_extras: bool,
    is_compressed: bool,
}

fn table() -> impl Strategy<Value = Table> {
    (vec(any::<[u8; 3]>(), 1..12), any::<[bool; 2]>()).prop_flat_map(|(choices, [has_extras, is_compressed])| {
        let forms: Vec<_> = choices.iter().map(|choice| form(*choice)).collect();
        let cell = |form| prop::option::of(vec(any::<u8>(), logged_as(form).2.map_or(0..=20, |width| width..=width)));
        vec(forms.iter().map(cell).collect::<Vec<_>>(), 1..4).prop_map(move |rows| Table {
            choices: choices.clone(),
            forms: forms.clone(),
            rows,
            has_extras,
            is_compressed,
        })
    })
}

fn bitmap(bits: &[bool]) -> Vec<u8> {
    bits.chunks(8).map(|bits| bits.iter().rev().fold(0, |byte, bit| byte << 1 | u8::from(*bit))).collect()
}

fn counted(bytes: &[u8]) -> Vec<u8> {
    [&[bytes.len() as u8], bytes].concat()
}

impl Table {
    fn all_columns(&self) -> Vec<u8> {
        bitmap(&vec![true; self.forms.len()])
    }

    fn map(&self) -> Vec<u8> {
        let (codes, details): (Vec<_>, Vec<_>) = self.forms.iter().map(logged_as).map(|it| (it.0, it.1)).unzip();
        [&[0; 8][..], b"\x01d\0\x01t\0", &counted(&codes), &counted(&details.concat()), &self.all_columns()].concat()
    }

    fn inserts(&self) -> Vec<u8> {
        let mut images = Vec::new();
        for row in &self.rows {
            images.extend(bitmap(&row.iter().map(Option::is_none).collect::<Vec<_>>()));
            for (form, bytes) in self.forms.iter().zip(row).filter_map(|(form, cell)| Some((form, cell.as_ref()?))) {
                images.extend(if logged_as(form).2.is_some() { bytes.clone() } else { counted(bytes) });
            }
        }
        let extras: &[u8] = if self.has_extras { &[3, 0, 0] } else { &[] };
        let images = if self.is_compressed { deflated(&images) } else { images };
        [&[0; 8], extras, &[self.forms.len() as u8], &self.all_columns(), &images].concat()
    }

    fn as_input(&self) -> Vec<u8> {
        let kind = u8::from(self.has_extras) | u8::from(self.is_compressed) << 1;
        [vec![kind], counted(self.choices.as_flattened()), counted(&self.map()), self.inserts()].concat()
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1000))]

    #[test]
    fn rows_read_back(table in table()) {
        let (Table { has_extras, is_compressed, .. }, mut read) = (table.clone(), Vec::new());
        let kind = RowsKind { operation: Operation::Insert, has_extras, is_compressed, has_partial_json: false };
        let owned = |cell: &Cell<'_>| match cell {
            Cell::Bytes(bytes) => Some(bytes.to_vec()),
            Cell::Null => None,
            Cell::Absent => panic!("all columns were written"),
        };
        let take = |cells: &[Cell<'_>]| read.push(cells.iter().map(owned).collect::<Vec<_>>());
        cut_rows(&table.forms, &table.map(), &table.inserts(), kind, take).unwrap();
        prop_assert_eq!(read, table.rows);
    }

    #[test]
    fn no_damaged_table_map_or_row_panics(input in damaged(table().prop_map(|table| table.as_input()))) {
        rows(&input);
    }
}
