//! Reads rows back as they stand now, by going through a table's history from its start.

use foldhash::{HashMap, HashSet};
use sqlflow_sdk::Result;
use sqlflow_sdk::batch::{RowsBuilder, RowsReader, Value};
use sqlflow_sdk::cascade::Search;

use crate::files::StoredFile;
use crate::history::History;
use crate::state;

pub enum Wanted<'a> {
    /// Their identities, and their first values in order if those are all signed integers.
    Keys(HashSet<Vec<u8>>, Option<Vec<i64>>),
    Matches(&'a Search<'a>),
    All,
}

impl Wanted<'_> {
    pub fn keys(keys: &[Vec<Value<'_>>]) -> Self {
        let first =
            |key: &Vec<Value<'_>>| if let Some(Value::Int(number)) = key.first() { Some(*number) } else { None };
        let mut numbers = keys.iter().map(first).collect::<Option<Vec<_>>>();
        numbers.iter_mut().for_each(|numbers| numbers.sort_unstable());
        Wanted::Keys(keys.iter().map(|key| identity(key.iter().copied())).collect(), numbers)
    }

    fn may_be_in(&self, range: Option<(i64, i64)>) -> bool {
        let (Wanted::Keys(_, Some(numbers)), Some((least, most))) = (self, range) else { return true };
        numbers.get(numbers.partition_point(|number| *number < least)).is_some_and(|number| *number <= most)
    }
}

pub fn identity<'a>(values: impl Iterator<Item = Value<'a>>) -> Vec<u8> {
    let mut identity = Vec::new();
    values.for_each(|value| value.write_identity(&mut identity));
    identity
}

/// The wanted rows so far.
struct Finds<'a> {
    wanted: &'a Wanted<'a>,
    /// The columns that tell whether a row is wanted: the operation, the identity, and those that are searched.
    probes: Vec<usize>,
    identity_width: usize,
    has_key: bool,
    /// Every version of them, and which of those stand. Without a key, several may.
    versions: RowsBuilder,
    standing: HashMap<Vec<u8>, Vec<usize>>,
}

impl Finds<'_> {
    /// Returns the rows whose cells are to be added to `versions`.
    fn follow<'v>(&mut self, rows: usize, probe: impl Fn(usize, usize) -> Value<'v>) -> Vec<usize> {
        let mut hits = Vec::new();
        for row in 0..rows {
            let key = || identity((1..=self.identity_width).map(|place| probe(row, place)));
            let operation = probe(row, 0);
            let is_wanted = operation != Value::Text("delete")
                && match self.wanted {
                    Wanted::All => true,
                    Wanted::Keys(keys, _) => keys.contains(&key()),
                    Wanted::Matches(search) => {
                        search.matching(|place| probe(row, 1 + self.identity_width + place)).is_some()
                    }
                };
            if operation == Value::Text("truncate") {
                self.standing.clear();
            } else if is_wanted {
                let copies = self.standing.entry(key()).or_default();
                copies.truncate(if self.has_key || operation == Value::Text("update") {
                    copies.len().saturating_sub(1)
                } else {
                    usize::MAX
                });
                copies.push(self.versions.rows() + hits.len());
                hits.push(row);
            } else if !self.standing.is_empty() && operation != Value::Text("load") {
                self.standing.get_mut(&key()).map(Vec::pop);
            }
        }
        hits
    }

    fn add<'v>(&mut self, hits: &[usize], cell: impl Fn(usize, usize) -> Value<'v>) -> Result<()> {
        let mut add_row = |row| {
            self.versions.add_row().iter_mut().enumerate().try_for_each(|(place, into)| into.push(cell(row, place)))
        };
        Ok(hits.iter().try_for_each(|row| add_row(*row))?)
    }
}

impl History {
    /// These `columns` of the wanted rows, as of all that is complete.
    pub fn current(&mut self, columns: &[usize], wanted: &Wanted<'_>) -> Result<RowsReader> {
        self.close_file()?;
        let (identity, searched) =
            (self.table.identity(), if let Wanted::Matches(search) = wanted { search.columns } else { &[] });
        let typed = |columns: &[usize]| columns.iter().map(|at| (*at, self.layout[*at].1)).collect::<Vec<_>>();
        let types: Vec<_> = columns.iter().map(|at| self.layout[*at].1).collect();
        let mut finds = Finds {
            wanted,
            probes: [&[self.table.columns.len()], &identity[..], searched].concat(),
            identity_width: identity.len(),
            has_key: !self.table.key.is_empty(),
            versions: RowsBuilder::new(types.iter().copied()),
            standing: HashMap::default(),
        };
        for (path, size) in state::published(&self.folder)?.into_iter().chain(self.staged.iter().cloned()) {
            let file = StoredFile::open(path, size, &self.layout)?;
            for group in (0..file.groups())
                .filter(|group| wanted.may_be_in(identity.first().and_then(|at| file.range(*group, *at))))
            {
                let probes = file.read(group, &typed(&finds.probes))?;
                let hits = finds.follow(probes.rows(), |row, place| probes.get(row, place));
                if !hits.is_empty() {
                    let cells = file.read(group, &typed(columns))?;
                    finds.add(&hits, |row, place| cells.get(row, place))?;
                }
            }
        }
        let probes = finds.probes.clone();
        for rows in &self.ready {
            let hits = finds.follow(rows.rows(), |row, place| rows.get(row, probes[place]));
            finds.add(&hits, |row, place| rows.get(row, columns[place]))?;
        }

        let (versions, mut standing) = (
            RowsReader::decode(finds.versions.finish()?, &types)?,
            Vec::from_iter(finds.standing.values().flatten().copied()),
        );
        standing.sort_unstable();
        finds.add(&standing, |row, place| versions.get(row, place))?;
        Ok(RowsReader::decode(finds.versions.finish()?, &types)?)
    }
}
