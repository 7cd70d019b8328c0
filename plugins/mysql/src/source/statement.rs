//! What a statement in the log means for the watched tables. A change that is neither harmless nor understood has its
//! table loaded again.

use sqlflow_sdk::{Fault, Result, TableId};

use super::alteration::{self, ColumnChange};
use super::binlog::{Query, RELOAD_ADVICE};
use super::scope::{Scope, Watched};
use crate::sql::is_same_name;
use crate::tokens::{Kind, Lexer, Token, after, following, items, skip};

/// They change no rows, unless they are about a table.
const HARMLESS_VERBS: [&str; 20] = [
    "ALTER",
    "ANALYZE",
    "BEGIN",
    "COMMIT",
    "CREATE",
    "DROP",
    "FLUSH",
    "GRANT",
    "INSTALL",
    "OPTIMIZE",
    "RELEASE",
    "RENAME",
    "REPAIR",
    "REVOKE",
    "ROLLBACK",
    "SAVEPOINT",
    "SET",
    "UNINSTALL",
    "XA",
    "START",
];
/// How the parts of an `ALTER TABLE` begin that leave the rows and their types alone.
const HARMLESS_PARTS: [&str; 22] = [
    "ADD INDEX",
    "ADD KEY",
    "ADD UNIQUE",
    "ADD FULLTEXT",
    "ADD SPATIAL",
    "ADD CHECK",
    "ALTER",
    "DROP CHECK",
    "DISABLE KEYS",
    "ENABLE KEYS",
    "FORCE",
    "ALGORITHM",
    "LOCK",
    "ANALYZE PARTITION",
    "CHECK PARTITION",
    "OPTIMIZE PARTITION",
    "REBUILD PARTITION",
    "DROP PARTITION",
    "COALESCE PARTITION",
    "REMOVE PARTITIONING",
    "PARTITION BY",
    "ORDER BY",
];
const HARMLESS_OPTIONS: [&str; 10] = [
    "AUTO_INCREMENT",
    "COMMENT",
    "ROW_FORMAT",
    "KEY_BLOCK_SIZE",
    "STATS_PERSISTENT",
    "STATS_AUTO_RECALC",
    "STATS_SAMPLE_PAGES",
    "CHARSET",
    "CHARACTER SET",
    "COLLATE",
];

pub enum Effect {
    Empties(TableId),
    Defines(Vec<Change>),
}

/// A name is that of a table in the pipeline's database, and None that of one in another.
pub enum Change {
    Create(String),
    Drop(TableId),
    Rename(Option<String>, Option<String>),
    /// With none, it only has new partitions.
    Columns(TableId, Vec<ColumnChange>),
    /// The table must be loaded again, for this reason.
    Rewrite(TableId, String),
}

pub fn effect(scope: &Scope, query: &Query<'_>) -> Result<Option<Effect>> {
    let words: Vec<_> = Lexer::new(&query.sql, query.has_backslash_escapes).collect();
    let statement = Statement { scope, query };
    let words = after(&words, "SET STATEMENT").and_then(|settings| following(settings, "FOR")).unwrap_or(&words);
    if let Some(rest) = after(words, "TRUNCATE") {
        let watched = statement.watched(skip(rest, &["TABLE"]))?;
        return Ok(watched.filter(|watched| watched.table.is_some()).map(|watched| Effect::Empties(watched.id)));
    }
    // Its TRUNCATE would look just like the real table's. Only a session that does not log rows logs this.
    let temporary = after(words, "CREATE").and_then(|rest| after(skip(rest, &["OR REPLACE"]), "TEMPORARY TABLE"));
    if let Some(hidden) = temporary.map(|name| statement.watched(skip(name, &["IF NOT EXISTS"]))).transpose()?.flatten()
    {
        return Err(statement_logged(format!("the log has a temporary table that is named like {}", hidden.name)));
    }
    let changes = statement.changes(words)?;
    if !changes.is_empty() {
        return Ok(Some(Effect::Defines(changes)));
    }
    let is_harmless = words.first().is_none_or(|verb| HARMLESS_VERBS.iter().any(|harmless| verb.is(harmless)));
    // A trigger, a view or a function could carry any write in this database to a replicated table.
    let names_database = words.iter().any(|word| word.may_be_name() && scope.is_database(&word.text));
    if !is_harmless && (names_database || scope.is_database(&query.database)) {
        return Err(statement_logged(format!("the log has a write as a statement and not as rows: {}", shown(query))));
    }
    Ok(None)
}

fn statement_logged(message: String) -> Fault {
    Fault::needs_operator("statement-logged", message)
        .advise(format!("Find the session that has a binlog_format other than ROW. {RELOAD_ADVICE}"))
}

/// The statement up to its first value, which is the users' data.
fn shown(Query { sql, has_backslash_escapes, .. }: &Query<'_>) -> String {
    let mut words = Lexer::new(sql, *has_backslash_escapes).peekable();
    let start = words.peek().map_or(0, |first| first.span.start);
    let is_definition = words.peek().is_some_and(|verb| verb.is("ALTER") || verb.is("CREATE"));
    let is_data = |word: &Token<'_>| {
        // Double quotes hold text, unless the session has `ANSI_QUOTES`.
        let may_be_value = sql[word.span.clone()].starts_with(|first: char| first == '"' || first.is_ascii_digit());
        ["VALUES", "VALUE", "WHERE", "="].iter().any(|keyword| word.is(keyword))
            || word.kind == Kind::Text
            || (may_be_value && !is_definition)
    };
    match words.find(is_data) {
        Some(word) => format!("{:.300}...", &sql[start..word.span.start]),
        None => format!("{:.300}", &sql[start..]),
    }
}

struct Statement<'a> {
    scope: &'a Scope,
    query: &'a Query<'a>,
}

struct TableName<'t, 'a> {
    database: &'t str,
    table: &'t str,
    rest: &'t [Token<'a>],
}

impl<'s> Statement<'s> {
    fn name<'t, 'a>(&'t self, words: &'t [Token<'a>]) -> Result<TableName<'t, 'a>> {
        let name = match words {
            [database, dot, table, rest @ ..] if dot.is(".") => {
                TableName { database: &database.text, table: &table.text, rest }
            }
            [table, rest @ ..] => TableName { database: &self.query.database, table: &table.text, rest },
            [] => TableName { database: "", table: "", rest: &[] },
        };
        let is_garbled = [name.database, name.table].iter().any(|part| part.contains(char::REPLACEMENT_CHARACTER));
        if is_garbled && self.scope.has_non_ascii_names() {
            return Err(Fault::schema_changed(format!("a statement that is not in UTF-8: {}", shown(self.query))));
        }
        Ok(name)
    }

    fn watched(&self, words: &[Token<'_>]) -> Result<Option<&'s Watched>> {
        self.name(words).map(|name| self.scope.find(name.database, name.table).filter(|it| !self.scope.is_void(it)))
    }

    fn own_name(&self, words: &[Token<'_>]) -> Result<Option<String>> {
        self.name(words).map(|name| self.scope.is_database(name.database).then(|| self.scope.folded(name.table).into()))
    }

    /// Whether a table that gets this name is to be loaded.
    fn is_wanted(&self, words: &[Token<'_>]) -> Result<bool> {
        let TableName { database, table, .. } = self.name(words)?;
        Ok(self.scope.find(database, table).map_or(self.scope.selects(database, table), |it| !self.scope.is_void(it)))
    }

    fn rewrite(&self, table: &Watched) -> Change {
        Change::Rewrite(
            table.id,
            format!("of `{}`", shown(self.query).split_whitespace().collect::<Vec<_>>().join(" ")),
        )
    }

    fn renaming(&self, old: &[Token<'_>], new: &[Token<'_>]) -> Result<Change> {
        Ok(Change::Rename(self.own_name(old)?, self.own_name(new)?))
    }

    fn changes(&self, words: &[Token<'_>]) -> Result<Vec<Change>> {
        let Some((verb, rest)) = words.split_first() else { return Ok(Vec::new()) };
        let object = skip(rest, &["OR REPLACE", "ONLINE", "IGNORE"]);
        let named = |kinds: &[&str]| {
            kinds.iter().find_map(|kind| after(object, kind)).map(|names| skip(names, &["IF NOT EXISTS", "IF EXISTS"]))
        };
        if let Some([database, ..]) = named(&["DATABASE", "SCHEMA"]) {
            let is_dropped =
                (verb.is("DROP") || after(rest, "OR REPLACE").is_some()) && self.scope.is_database(&database.text);
            return if is_dropped { Err(Fault::schema_changed(shown(self.query))) } else { Ok(Vec::new()) };
        }
        if let Some(index) = named(&["INDEX"]).filter(|_| verb.is("DROP")) {
            let table = self.watched(following(index, "ON").unwrap_or_default())?;
            return Ok(Vec::from_iter(table.filter(|table| self.is_needed(table, index)).map(|it| self.rewrite(it))));
        }
        let Some(names) = named(&["TABLE", "TABLES"]) else { return Ok(Vec::new()) };
        let mut changes = Vec::new();
        if verb.is("CREATE") {
            let present = self.watched(names)?;
            if self.is_wanted(names)? && !(present.is_some() && after(object, "TABLE IF NOT EXISTS").is_some()) {
                changes.extend(present.map(|table| Change::Drop(table.id)));
                changes.extend(self.own_name(names)?.map(Change::Create));
            }
        } else if verb.is("DROP") {
            for name in items(names) {
                changes.extend(self.watched(name)?.map(|table| Change::Drop(table.id)));
            }
        } else if verb.is("RENAME") {
            let mut matters = false;
            for old in items(names) {
                let new = following(old, "TO").unwrap_or_default();
                matters |= self.watched(old)?.is_some() || self.is_wanted(new)?;
                changes.push(self.renaming(old, new)?);
            }
            changes.retain(|_| matters);
        } else if verb.is("ALTER") {
            return self.alters(names, rest.iter().take(2).any(|word| word.is("IGNORE")));
        }
        Ok(changes)
    }

    /// `ALTER IGNORE` deletes the rows that a new unique index would refuse.
    fn alters(&self, words: &[Token<'_>], may_delete: bool) -> Result<Vec<Change>> {
        let parts = match skip(self.name(words)?.rest, &["NOWAIT"]) {
            [wait, _, parts @ ..] if wait.is("WAIT") => parts,
            parts => parts,
        };
        let (table, mut others, mut has_new_partitions) = (self.watched(words)?, Vec::new(), false);
        // None once a part is met that cannot be followed in place.
        let mut columns = (!may_delete).then(Vec::new);
        for part in items(parts) {
            let renamed = after(part, "RENAME")
                .filter(|new| ["COLUMN", "INDEX", "KEY"].iter().all(|it| after(new, it).is_none()));
            if let Some(new) = renamed.map(|new| skip(new, &["TO", "AS", "="])) {
                if table.is_some() || self.is_wanted(new)? {
                    others.push(self.renaming(words, new)?);
                }
                continue;
            }
            // A table may trade rows with a partition, become one, or be made of one.
            if let Some(other) = following(part, "TABLE").filter(|_| part.iter().any(|word| word.is("PARTITION"))) {
                match self.watched(other)? {
                    Some(other) => others.push(self.rewrite(other)),
                    None if self.is_wanted(other)? => others.extend(self.own_name(other)?.map(Change::Create)),
                    None => {}
                }
            }
            let is_partitioning = ["ADD PARTITION", "REORGANIZE PARTITION"].iter().any(|it| after(part, it).is_some());
            has_new_partitions |= is_partitioning;
            // Their lists of partitions have commas of their own.
            if is_partitioning || after(part, "DROP PARTITION").is_some() {
                break;
            }
            if table.is_some_and(|table| !self.is_harmless(table, part)) {
                let parsed = alteration::parse(&self.query.sql, part);
                columns = columns.zip(parsed).map(|(earlier, more)| earlier.into_iter().chain(more).collect());
            }
        }
        let own = table.and_then(|table| match columns {
            Some(columns) if columns.is_empty() && !has_new_partitions => None,
            Some(columns) => Some(Change::Columns(table.id, columns)),
            None => Some(self.rewrite(table)),
        });
        Ok(own.into_iter().chain(others).collect())
    }

    fn is_harmless(&self, table: &Watched, part: &[Token<'_>]) -> bool {
        let dropped = ["DROP INDEX", "DROP KEY", "DROP FOREIGN KEY", "DROP CONSTRAINT", "RENAME INDEX", "RENAME KEY"];
        if let Some(name) = dropped.iter().find_map(|start| after(part, start)) {
            return !self.is_needed(table, skip(name, &["IF EXISTS"]));
        }
        if after(part, "ADD CONSTRAINT").or(after(part, "ADD FOREIGN KEY")).is_some() {
            return ["PRIMARY KEY", "CASCADE", "SET NULL"].iter().all(|words| following(part, words).is_none());
        }
        HARMLESS_PARTS.iter().any(|start| after(part, start).is_some()) || are_harmless_options(part)
    }

    /// Whether this index or constraint is the table's key, or cascades.
    fn is_needed(&self, table: &Watched, name: &[Token<'_>]) -> bool {
        let cascading = self.scope.cascades.iter().filter(|key| key.child == table.id).map(|key| &key.name);
        let mut needed = cascading.chain(&table.native.key_index);
        name.first().is_none_or(|name| needed.any(|it| is_same_name(it, &name.text)))
    }
}

fn are_harmless_options(words: &[Token<'_>]) -> bool {
    if let Some(engine) = after(words, "ENGINE") {
        return after(skip(engine, &["="]), "InnoDB").is_some_and(are_harmless_options);
    }
    let value = HARMLESS_OPTIONS.iter().find_map(|option| after(skip(words, &["DEFAULT"]), option));
    words.is_empty() || value.and_then(|value| skip(value, &["="]).get(1..)).is_some_and(are_harmless_options)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_value_of_a_write_is_shown() {
        for value in ["'private'", "\"private\"", "4711"] {
            let sql = format!("INSERT INTO `t` SELECT {value}").into();
            let query = Query { database: "shop".into(), sql, has_backslash_escapes: true };
            assert_eq!(shown(&query), "INSERT INTO `t` SELECT ...");
        }
    }
}
