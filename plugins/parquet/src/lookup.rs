//! Reads rows back as they stand now, by going through a table's history from its start.

use foldhash::{HashMap, HashSet};
use sqlflow_sdk::Result;
use sqlflow_sdk::batch::{CellType, RowsBuilder, RowsReader, Value};
use sqlflow_sdk::cascade::Search;

use crate::design::operation::{DELETE, LOAD, TRUNCATE, UPDATE};
use crate::files::StoredFile;
use crate::history::History;
use crate::state;

pub enum Wanted<'a> {
    Keys {
        identities: HashSet<Vec<u8>>,
        /// The first value of each, sorted, if all are signed integers. A row group that has none of them is not read.
        leading: Option<Vec<i64>>,
    },
    Matches(&'a Search<'a>),
    All,
}

impl Wanted<'_> {
    pub fn keys(keys: &[Vec<Value<'_>>]) -> Self {
        let first =
            |key: &Vec<Value<'_>>| if let Some(Value::Int(number)) = key.first() { Some(*number) } else { None };
        let mut leading = keys.iter().map(first).collect::<Option<Vec<_>>>();
        leading.iter_mut().for_each(|numbers| numbers.sort_unstable());
        Wanted::Keys { identities: keys.iter().map(|key| identity(key.iter().copied())).collect(), leading }
    }

    fn may_be_in(&self, range: Option<(i64, i64)>) -> bool {
        let (Wanted::Keys { leading: Some(numbers), .. }, Some((least, most))) = (self, range) else { return true };
        numbers.get(numbers.partition_point(|number| *number < least)).is_some_and(|number| *number <= most)
    }
}

pub fn identity<'a>(values: impl Iterator<Item = Value<'a>>) -> Vec<u8> {
    let mut identity = Vec::new();
    values.for_each(|value| value.write_identity(&mut identity));
    identity
}

/// About what it takes in a batch.
pub fn bytes_of(value: Value<'_>) -> usize {
    match value {
        Value::Text(text) => text.len() + 4,
        Value::Bytes(bytes) => bytes.len() + 4,
        _ => 8,
    }
}

/// Where a row is in a history. The rows that are ready for a file count as the groups of one more file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    file: usize,
    group: usize,
    row: usize,
}

/// The wanted rows so far. Only their places are kept, since a large row may have had any number of versions.
struct Finds<'a> {
    wanted: &'a Wanted<'a>,
    identity_width: usize,
    has_key: bool,
    /// By identity. Without a key, several rows may share one.
    standing: HashMap<Vec<u8>, Vec<Place>>,
}

impl Finds<'_> {
    /// Takes the next row of the history. `probe` gives its operation, its identity, and the columns that are searched.
    fn follow<'v>(&mut self, place: Place, probe: impl Fn(usize) -> Value<'v>) {
        let key = || identity((1..=self.identity_width).map(&probe));
        let is_wanted = || match self.wanted {
            Wanted::All => true,
            Wanted::Keys { identities, .. } => identities.contains(&key()),
            Wanted::Matches(search) => search.matching(|at| probe(1 + self.identity_width + at)).is_some(),
        };
        let operation = probe(0);
        if operation == Value::Text(TRUNCATE) {
            self.standing.clear();
        } else if operation != Value::Text(DELETE) && is_wanted() {
            let copies = self.standing.entry(key()).or_default();
            if self.has_key || operation == Value::Text(UPDATE) {
                copies.pop();
            }
            copies.push(place);
        } else if !self.standing.is_empty() && operation != Value::Text(LOAD) {
            // It is deleted, or no longer matches.
            self.standing.get_mut(&key()).map(Vec::pop);
        }
    }
}

impl History {
    /// These `columns` of the wanted rows, as of all that is complete.
    pub fn current(&mut self, columns: &[usize], wanted: &Wanted<'_>) -> Result<RowsReader> {
        Ok(self.current_within(usize::MAX, columns, wanted)?.expect("there is no limit"))
    }

    /// The same, or None if they take more than `max_bytes`.
    pub fn current_within(
        &mut self,
        max_bytes: usize,
        columns: &[usize],
        wanted: &Wanted<'_>,
    ) -> Result<Option<RowsReader>> {
        self.close_file()?;
        let files = [state::published(&self.folder)?, self.staged.clone()].concat();
        let types: Vec<_> = columns.iter().map(|at| self.layout[*at].1).collect();
        let (mut found, mut bytes) = (RowsBuilder::new(types.iter().copied()), 0);
        for in_file in self.locate(&files, wanted)?.chunk_by(|one, next| one.file == next.file) {
            let file = files.get(in_file[0].file).map(|file| self.open_stored(file)).transpose()?;
            for places in in_file.chunk_by(|one, next| one.group == next.group) {
                let group = places[0].group;
                let read = file.as_ref().map(|file| file.read(group, &self.typed(columns))).transpose()?;
                for Place { row, .. } in places {
                    for (at, into) in found.add_row().iter_mut().enumerate() {
                        let value = match &read {
                            Some(cells) => cells.get(*row, at),
                            None => self.ready[group].get(*row, columns[at]),
                        };
                        bytes += bytes_of(value);
                        into.push(value)?;
                    }
                }
                if bytes > max_bytes {
                    return Ok(None);
                }
            }
        }
        Ok(Some(RowsReader::decode(found.finish()?, &types)?))
    }

    /// The latest version of each wanted row, in the history's order.
    fn locate(&self, files: &[(String, u64)], wanted: &Wanted<'_>) -> Result<Vec<Place>> {
        let identity = self.table.identity();
        let searched = if let Wanted::Matches(search) = wanted { search.columns } else { &[] };
        let probes = [&[self.table.columns.len()], &identity[..], searched].concat();
        let has_key = !self.table.key.is_empty();
        let mut finds = Finds { wanted, identity_width: identity.len(), has_key, standing: HashMap::default() };
        for (file, stored) in files.iter().enumerate() {
            let stored = self.open_stored(stored)?;
            let may_have = |group: &usize| wanted.may_be_in(identity.first().and_then(|at| stored.range(*group, *at)));
            for group in (0..stored.groups()).filter(may_have) {
                let rows = stored.read(group, &self.typed(&probes))?;
                (0..rows.rows()).for_each(|row| finds.follow(Place { file, group, row }, |at| rows.get(row, at)));
            }
        }
        let file = files.len();
        for (group, rows) in self.ready.iter().enumerate() {
            (0..rows.rows()).for_each(|row| finds.follow(Place { file, group, row }, |at| rows.get(row, probes[at])));
        }
        let mut places = Vec::from_iter(finds.standing.into_values().flatten());
        places.sort_unstable();
        Ok(places)
    }

    fn open_stored(&self, (path, size): &(String, u64)) -> Result<StoredFile> {
        StoredFile::open(path.clone(), *size, &self.layout)
    }

    fn typed(&self, columns: &[usize]) -> Vec<(usize, CellType)> {
        columns.iter().map(|at| (*at, self.layout[*at].1)).collect()
    }
}
