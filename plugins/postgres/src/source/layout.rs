//! Where a table's columns are in the log's tuples, which have them as they were when the rows were written.

use super::pgoutput::Relation;
use super::stamp::{Past, Stamp};
use super::watch::Captured;

pub enum Origin {
    Sent(usize),
    /// The column was added later, and this is the text of what the row then got.
    Filled(Option<String>),
}

pub struct Layout {
    /// For each column that rows carry.
    pub origins: Vec<Origin>,
    /// Tuples may hold generated and dropped columns too.
    pub width: usize,
}

impl Layout {
    /// The error says why the log's rows cannot be read as the table's.
    pub fn of(captured: &Captured, relation: &Relation<'_>) -> Result<Layout, String> {
        let Captured { table, stamp, .. } = captured;
        let numbers = numbers(stamp, relation).ok_or("the log has it with other columns")?;
        let fills = stamp.past.as_ref().map(|past| &past.fills);
        let origins = stamp.carried().enumerate().map(|(index, known)| {
            let Some(place) = numbers.iter().position(|number| *number == known.number) else {
                let fill = fills.and_then(|fills| fills.get(&known.number));
                return fill
                    .cloned()
                    .map(Origin::Filled)
                    .ok_or_else(|| format!("the log lacks its column {}", known.name));
            };
            let sent = &relation.columns[place];
            let has_had_other_types = stamp.past.as_ref().is_some_and(|past| !past.is_void);
            if (sent.type_oid, sent.modifier) != (known.type_oid, known.modifier) && !has_had_other_types {
                return Err(format!("the log has its column {} with another type", known.name));
            }
            let is_in_key = table.key.contains(&(index as u16));
            if !relation.full_identity && (table.key.is_empty() || sent.in_identity != is_in_key) {
                return Err("the log has it with another key or replica identity".into());
            }
            Ok(Origin::Sent(place))
        });
        Ok(Layout { origins: origins.collect::<Result<_, _>>()?, width: relation.columns.len() })
    }
}

/// The numbers of the columns that were sent, which rise. None unless their names allow only one reading.
fn numbers(stamp: &Stamp, relation: &Relation<'_>) -> Option<Vec<i16>> {
    let earlier = stamp.past.iter().flat_map(|Past { names, .. }| names).map(|(number, name)| (*number, name));
    let known = Vec::from_iter(stamp.columns.iter().map(|column| (column.number, &column.name)).chain(earlier));
    let candidates =
        |name: &str| Vec::from_iter(known.iter().filter(|(_, known)| *known == name).map(|(number, _)| *number));
    let (mut lowest, mut highest) = (Vec::<i16>::new(), Vec::<i16>::new());
    for (first, last) in relation.columns.iter().zip(relation.columns.iter().rev()) {
        lowest
            .push(candidates(first.name).into_iter().filter(|it| lowest.last().is_none_or(|below| it > below)).min()?);
        highest
            .push(candidates(last.name).into_iter().filter(|it| highest.last().is_none_or(|above| it < above)).max()?);
    }
    lowest.iter().eq(highest.iter().rev()).then_some(lowest)
}
