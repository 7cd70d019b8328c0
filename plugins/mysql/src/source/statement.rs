//! What a statement in the log means for the watched tables. Whatever is not known to be harmless stops the stream.

use sqlflow_sdk::{Fault, Result, TableId};

use super::binlog::{Query, RELOAD_ADVICE};
use super::scope::{Scope, Watched, schema_changed};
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
const HARMLESS_PARTS: [&str; 23] = [
    "ADD INDEX",
    "ADD KEY",
    "ADD UNIQUE",
    "ADD FULLTEXT",
    "ADD SPATIAL",
    "ADD CHECK",
    "ADD PARTITION",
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
    "REORGANIZE PARTITION",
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

/// Returns the table that it empties, if any.
pub fn effect(scope: &Scope, query: &Query<'_>) -> Result<Option<TableId>> {
    let words: Vec<_> = Lexer::new(&query.sql, query.has_backslash_escapes).collect();
    let statement = Statement { scope, query };
    let words = after(&words, "SET STATEMENT").and_then(|settings| following(settings, "FOR")).unwrap_or(&words);
    if let Some(rest) = after(words, "TRUNCATE") {
        let watched = statement.watched(skip(rest, &["TABLE"]))?;
        return Ok(watched.filter(|watched| watched.table.is_some()).map(|watched| watched.id));
    }
    // Its TRUNCATE would look just like the real table's. Only a session that does not log rows logs this.
    let temporary = after(words, "CREATE").and_then(|rest| after(skip(rest, &["OR REPLACE"]), "TEMPORARY TABLE"));
    if let Some(hidden) = temporary.map(|name| statement.watched(skip(name, &["IF NOT EXISTS"]))).transpose()?.flatten()
    {
        return Err(statement_logged(format!("the log has a temporary table that is named like {}", hidden.name)));
    }
    if statement.changes_schema(words)? {
        return Err(schema_changed(statement.shown()));
    }
    let is_harmless = words.first().is_none_or(|verb| HARMLESS_VERBS.iter().any(|harmless| verb.is(harmless)));
    // A trigger, a view or a function could carry any write in this database to a replicated table.
    let names_database = words.iter().any(|word| word.may_be_name() && scope.is_database(&word.text));
    if !is_harmless && (names_database || scope.is_database(&query.database)) {
        return Err(statement_logged(format!(
            "the log has a write as a statement and not as rows: {}",
            statement.shown()
        )));
    }
    Ok(None)
}

fn statement_logged(message: String) -> Fault {
    Fault::needs_operator("statement-logged", message)
        .advise(format!("Find the session that has a binlog_format other than ROW. {RELOAD_ADVICE}"))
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
    /// Up to its first value, which is the users' data.
    fn shown(&self) -> String {
        let mut words = Lexer::new(&self.query.sql, self.query.has_backslash_escapes).peekable();
        let start = words.peek().map_or(0, |first| first.span.start);
        let is_definition = words.peek().is_some_and(|verb| verb.is("ALTER") || verb.is("CREATE"));
        let is_data = |word: &Token<'_>| {
            ["VALUES", "VALUE", "WHERE", "="].iter().any(|keyword| word.is(keyword))
                || word.kind == Kind::Text
                || (!is_definition && word.text.starts_with(|first: char| first.is_ascii_digit()))
        };
        match words.find(is_data) {
            Some(word) => format!("{:.300}...", &self.query.sql[start..word.span.start]),
            None => format!("{:.300}", &self.query.sql[start..]),
        }
    }

    fn name<'t, 'a>(&'t self, words: &'t [Token<'a>]) -> Result<TableName<'t, 'a>> {
        let name = match words {
            [database, dot, table, rest @ ..] if dot.is(".") => {
                TableName { database: &database.text, table: &table.text, rest }
            }
            [table, rest @ ..] => TableName { database: &self.query.database, table: &table.text, rest },
            [] => TableName { database: "", table: "", rest: &[] },
        };
        let is_garbled = [name.database, name.table].iter().any(|part| part.contains(char::REPLACEMENT_CHARACTER));
        if is_garbled && self.scope.has_foreign_names() {
            return Err(schema_changed(format!("a statement that is not in UTF-8: {}", self.shown())));
        }
        Ok(name)
    }

    fn watched(&self, words: &[Token<'_>]) -> Result<Option<&'s Watched>> {
        self.name(words).map(|name| self.scope.find(name.database, name.table))
    }

    fn matters(&self, words: &[Token<'_>]) -> Result<bool> {
        let TableName { database, table, .. } = self.name(words)?;
        Ok(self.scope.find(database, table).is_some() || self.scope.selects(database, table))
    }

    fn changes_schema(&self, words: &[Token<'_>]) -> Result<bool> {
        let Some((verb, rest)) = words.split_first() else { return Ok(false) };
        let object = skip(rest, &["OR REPLACE", "ONLINE", "IGNORE"]);
        let named = |kinds: [&str; 2]| {
            kinds.iter().find_map(|kind| after(object, kind)).map(|names| skip(names, &["IF NOT EXISTS", "IF EXISTS"]))
        };
        if let Some([database, ..]) = named(["DATABASE", "SCHEMA"]) {
            return Ok(
                (verb.is("DROP") || after(rest, "OR REPLACE").is_some()) && self.scope.is_database(&database.text)
            );
        }
        if let Some(index) = named(["INDEX", "INDEX"]).filter(|_| verb.is("DROP")) {
            let table = self.watched(following(index, "ON").unwrap_or_default())?;
            return Ok(table.is_some_and(|table| self.is_needed(table, index)));
        }
        let Some(names) = named(["TABLE", "TABLES"]) else { return Ok(false) };
        if verb.is("CREATE") {
            let is_there = after(object, "TABLE IF NOT EXISTS").is_some() && self.watched(names)?.is_some();
            Ok(!is_there && self.matters(names)?)
        } else if verb.is("DROP") {
            items(names).try_fold(false, |any, name| Ok(any || self.watched(name)?.is_some()))
        } else if verb.is("RENAME") {
            let matters = |pair| {
                Ok::<_, Fault>(
                    self.watched(pair)?.is_some() || self.matters(following(pair, "TO").unwrap_or_default())?,
                )
            };
            items(names).try_fold(false, |any, pair| Ok(any || matters(pair)?))
        } else if verb.is("ALTER") {
            self.alters(names, rest.iter().take(2).any(|word| word.is("IGNORE")))
        } else {
            Ok(false)
        }
    }

    /// `ALTER IGNORE` deletes the rows that a new unique index would refuse.
    fn alters(&self, words: &[Token<'_>], may_delete: bool) -> Result<bool> {
        let parts = match skip(self.name(words)?.rest, &["NOWAIT"]) {
            [wait, _, parts @ ..] if wait.is("WAIT") => parts,
            parts => parts,
        };
        if let Some(table) = self.watched(words)? {
            return Ok(may_delete || !items(parts).all(|part| self.is_harmless(table, part)));
        }
        // Another table may take a selected name, or trade rows with a partition.
        items(parts).try_fold(false, |any, part| {
            let renamed = after(part, "RENAME")
                .filter(|new| ["COLUMN", "INDEX", "KEY"].iter().all(|it| after(new, it).is_none()));
            let other = renamed.map(|new| skip(new, &["TO", "AS", "="])).or(following(part, "TABLE"));
            Ok(any || other.map_or(Ok(false), |name| self.matters(name))?)
        })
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
        name.first().is_none_or(|name| needed.any(|it| it.to_lowercase() == name.text.to_lowercase()))
    }
}

fn are_harmless_options(words: &[Token<'_>]) -> bool {
    if let Some(engine) = after(words, "ENGINE") {
        return after(skip(engine, &["="]), "InnoDB").is_some_and(are_harmless_options);
    }
    let value = HARMLESS_OPTIONS.iter().find_map(|option| after(skip(words, &["DEFAULT"]), option));
    words.is_empty() || value.and_then(|value| skip(value, &["="]).get(1..)).is_some_and(are_harmless_options)
}
