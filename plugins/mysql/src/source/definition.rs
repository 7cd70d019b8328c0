//! Takes `SHOW CREATE TABLE` apart. The information schema would hide foreign keys from a user who may only read.

use sqlflow_sdk::Result;

use crate::columns::CatalogColumn;
use crate::native::{Action, NativeTable, Piece};
use crate::sql::identifier;
use crate::tokens::{Kind, Token, after, following, items, parenthesised, tokens};
use crate::wire::malformed;

/// The other table options name places on the source's disks, or change with its rows.
const OPTIONS_KEPT: [&str; 3] = ["CHARSET", "COLLATE", "COMMENT"];
const INNODB_OPTIONS_KEPT: [&str; 2] = ["ROW_FORMAT", "KEY_BLOCK_SIZE"];

pub struct Definition {
    /// With no foreign keys yet.
    pub native: NativeTable,
    /// Places among all columns.
    pub key: Vec<usize>,
    /// Those on plain columns.
    pub indexes: Vec<PlainIndex>,
    pub references: Vec<Reference>,
}

pub struct PlainIndex {
    pub name: String,
    pub columns: Vec<usize>,
    pub is_unique: bool,
}

pub struct Reference {
    pub piece: Piece,
    pub columns: Vec<String>,
    /// None for the table's own.
    pub parent_database: Option<String>,
    pub parent: String,
    pub parent_columns: Vec<String>,
    pub on_delete: Option<Action>,
    pub on_update: Option<Action>,
}

impl Definition {
    pub fn parse(sql: &str, columns: Vec<CatalogColumn>) -> Result<Self> {
        let words = tokens(sql);
        let (inside, tail) = parenthesised(&words).ok_or_else(|| malformed(sql))?;
        let is_transactional = following(tail, "ENGINE = InnoDB").is_some();
        let options = options(sql, tail, is_transactional);
        let native = NativeTable { columns, options, is_transactional, ..NativeTable::default() };
        let mut definition = Self { native, key: Vec::new(), indexes: Vec::new(), references: Vec::new() };
        for item in items(inside) {
            definition.add(item, whole_text(sql, item)).ok_or_else(|| malformed(sql))?;
        }
        definition.add_first_indexes();
        Ok(definition)
    }

    fn add(&mut self, item: &[Token<'_>], sql: String) -> Option<()> {
        if let [constraint, name, rest @ ..] = item
            && constraint.is("CONSTRAINT")
            && let Some(rest) = after(rest, "FOREIGN KEY")
        {
            self.references.push(Reference::parse(Piece { name: name.text.to_string(), sql }, rest)?);
        } else if item.first()?.kind == Kind::Word && item.iter().take(2).any(|word| word.is("KEY")) {
            self.add_index(item, sql)?;
        } else {
            self.native.body.push(sql);
        }
        Some(())
    }

    fn add_index(&mut self, item: &[Token<'_>], sql: String) -> Option<()> {
        let is_primary = item[0].is("PRIMARY");
        let name = if is_primary { "PRIMARY" } else { &following(item, "KEY")?.first()?.text }.to_owned();
        let (parts, attributes) = parenthesised(item)?;
        let is_hash = item[0].is("UNIQUE") && following(attributes, "USING HASH").is_some();
        self.native.hash_columns += usize::from(is_hash);
        // A key on a prefix still tells the rows apart.
        let place = |part: &[Token<'_>]| {
            let is_plain = is_primary || !(is_hash || part.iter().any(|word| word.is("(")));
            self.native.columns.iter().position(|it| is_plain && !it.is_generated && it.is_named(&part[0].text))
        };
        let is_unique = is_primary || item[0].is("UNIQUE");
        if let Some(columns) =
            items(parts).map(place).collect::<Option<Vec<_>>>().filter(|_| is_unique || item[0].is("KEY"))
        {
            if self.key.is_empty() && is_unique && columns.iter().all(|at| !self.native.columns[*at].is_nullable) {
                (self.key, self.native.key_index) = (columns, Some(name.clone()));
            } else {
                self.indexes.push(PlainIndex { name: name.clone(), columns, is_unique });
            }
        }
        self.native.indexes.push(Piece { name, sql });
        Some(())
    }

    /// Puts in the body the index that InnoDB stores the rows in, and the one that an `AUTO_INCREMENT` column needs.
    fn add_first_indexes(&mut self) {
        let NativeTable { columns, body, indexes, key_index, .. } = &mut self.native;
        let is_clustered = |index: &&Piece| index.name == "PRIMARY" || Some(&index.name) == key_index.as_ref();
        let mut first: Vec<_> = indexes.iter().filter(is_clustered).collect();
        if let Some(counter) = columns.iter().find(|column| column.is_auto_increment) {
            let leads =
                |index: &Piece| following(&tokens(&index.sql), "(").is_some_and(|it| counter.is_named(&it[0].text));
            if !first.iter().any(|index| leads(index)) {
                match indexes.iter().find(|index| leads(index)) {
                    Some(index) => first.push(index),
                    None => body.push(format!("KEY `_sqlflow_counter` ({})", identifier(&counter.name))),
                }
            }
        }
        body.extend(first.into_iter().map(|index| index.sql.clone()));
    }
}

impl Reference {
    fn parse(piece: Piece, words: &[Token<'_>]) -> Option<Self> {
        let names =
            |list: &[Token<'_>]| items(list).map(|name| Some(name.first()?.text.to_string())).collect::<Option<_>>();
        let (columns, rest) = parenthesised(words)?;
        let (parent_database, parent) = match after(rest, "REFERENCES")? {
            [database, dot, table, ..] if dot.is(".") => (Some(database.text.to_string()), table),
            rest => (None, rest.first()?),
        };
        let (parent_columns, rules) = parenthesised(rest)?;
        let action = |event| match following(rules, event)? {
            rule if after(rule, "CASCADE").is_some() => Some(Action::Cascade),
            rule => after(rule, "SET NULL").map(|_| Action::SetNull),
        };
        Some(Self {
            piece,
            columns: names(columns)?,
            parent_database,
            parent: parent.text.to_string(),
            parent_columns: names(parent_columns)?,
            on_delete: action("ON DELETE"),
            on_update: action("ON UPDATE"),
        })
    }

    pub fn cascades(&self) -> bool {
        self.on_delete.is_some() || self.on_update.is_some()
    }
}

/// With the end of a conditional comment that its last token is in.
fn whole_text(sql: &str, item: &[Token<'_>]) -> String {
    let Some((first, last)) = item.first().zip(item.last()) else { return String::new() };
    let closing = if sql[last.span.end..].trim_start().starts_with("*/") { " */" } else { "" };
    format!("{}{closing}", &sql[first.span.start..last.span.end])
}

/// The target's table is always InnoDB, since its rows must commit together with the checkpoint.
fn options(sql: &str, tail: &[Token<'_>], is_innodb: bool) -> String {
    let (options, partitions) = tail.split_at(tail.iter().position(|word| word.is("PARTITION")).unwrap_or(tail.len()));
    let mut text = "ENGINE=InnoDB".to_owned();
    for [name, equals, value] in options.array_windows() {
        let mut kept = OPTIONS_KEPT.iter().chain(INNODB_OPTIONS_KEPT.iter().filter(|_| is_innodb));
        if equals.is("=") && kept.any(|option| name.is(option)) {
            text.extend([" ", &sql[name.span.start..value.span.end]]);
        }
    }
    let mut last_end = 0;
    for word in partitions.iter().filter(|_| is_innodb) {
        text.extend([if word.span.start == last_end { "" } else { " " }, &sql[word.span.clone()]]);
        last_end = word.span.end;
    }
    text
}
