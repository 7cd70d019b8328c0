//! What an `ALTER TABLE` does to columns, by its own words: the catalog may be several statements further by the time
//! that the stream reads it.

use sqlflow_sdk::batch::{ColumnBuilder, Value};

use crate::columns::CatalogColumn;
use crate::form::Form;
use crate::sql::{joined, literal};
use crate::tokens::{Kind, Token, after, following, items, parenthesised, skip};

/// With these, the rows get values that the statement does not give, or the table gets another key.
const UNFOLLOWED: [&str; 3] = ["PRIMARY", "SERIAL", "REFERENCES"];
const NOT_COLUMNS: [&str; 9] =
    ["PRIMARY", "FOREIGN", "CONSTRAINT", "INDEX", "KEY", "PARTITION", "PERIOD", "SYSTEM", "VECTOR"];
/// Each list goes from the shortest type to the longest.
const LONG_TYPES: [[&str; 4]; 2] =
    [["tinytext", "text", "mediumtext", "longtext"], ["tinyblob", "blob", "mediumblob", "longblob"]];

pub struct ColumnChange {
    /// None for one that is added.
    pub old: Option<String>,
    /// None for one that is dropped.
    pub new: Option<String>,
    pub definition: Option<Definition>,
    pub placement: Placement,
}

pub enum Placement {
    /// It stays where it is, or is added at the end.
    Unsaid,
    First,
    After(String),
}

pub struct Definition {
    /// As the catalog would spell it.
    column_type: String,
    pub is_nullable: bool,
    /// A `TIMESTAMP` with neither `NULL` nor `NOT NULL`, for which `explicit_defaults_for_timestamp` decided.
    is_bare_timestamp: bool,
    pub names_charset: bool,
    is_generated: bool,
    is_auto_increment: bool,
    default: DefaultValue,
}

enum DefaultValue {
    None,
    Null,
    Text(String),
    Number(String),
    Expression,
}

/// None for a part that is not understood.
pub fn parse(sql: &str, part: &[Token<'_>]) -> Option<Vec<ColumnChange>> {
    let (verb, rest) = part.split_first()?;
    if rest.first().is_some_and(|word| NOT_COLUMNS.iter().any(|other| word.is(other))) {
        return None;
    }
    let rest = skip(rest, &["COLUMN", "IF EXISTS", "IF NOT EXISTS"]);
    let name = |words: &[Token<'_>]| words.first().filter(|it| it.may_be_name()).map(|it| it.text.to_string());
    let defined = |old: Option<String>, words: &[Token<'_>]| {
        let (definition, placement) = match words.get(1..)? {
            [definition @ .., first] if first.is("FIRST") => (definition, Placement::First),
            [definition @ .., word, it] if word.is("AFTER") => (definition, Placement::After(it.text.to_string())),
            definition => (definition, Placement::Unsaid),
        };
        let definition = Some(Definition::parse(sql, definition)?);
        Some(ColumnChange { old, new: Some(name(words)?), definition, placement })
    };
    let plain =
        |new| Some(ColumnChange { old: Some(name(rest)?), new, definition: None, placement: Placement::Unsaid });
    let change = match () {
        () if verb.is("ADD") && rest.first()?.is("(") => {
            return items(parenthesised(rest)?.0).map(|it| defined(None, it)).collect();
        }
        () if verb.is("ADD") => defined(None, rest),
        () if verb.is("MODIFY") => defined(Some(name(rest)?), rest),
        () if verb.is("CHANGE") => defined(Some(name(rest)?), rest.get(1..)?),
        () if verb.is("RENAME") => plain(Some(name(after(rest.get(1..)?, "TO")?)?)),
        () if verb.is("DROP") => plain(None),
        () => None,
    };
    change.map(|change| vec![change])
}

impl Definition {
    fn parse(sql: &str, words: &[Token<'_>]) -> Option<Self> {
        let (name, rest) = words.split_first()?;
        let (parameters, rest) =
            if rest.first().is_some_and(|it| it.is("(")) { parenthesised(rest)? } else { (&[][..], rest) };
        // What an expression says is not said of the column.
        let mut depth = 0;
        let attributes = Vec::from_iter(
            rest.iter()
                .filter(|word| {
                    depth += i32::from(word.is("(")) - i32::from(word.is(")"));
                    depth == 0 || (depth == 1 && word.is("("))
                })
                .cloned(),
        );
        let has = |phrase: &str| following(&attributes, phrase).is_some();
        // A `KEY` by itself is the primary key.
        if UNFOLLOWED.iter().any(|word| has(word)) || (has("KEY") && !has("UNIQUE KEY")) {
            return None;
        }
        let column_type = catalog_spelling(name, parameters);
        Some(Self {
            column_type: column_type + if has("UNSIGNED") || has("ZEROFILL") { " unsigned" } else { "" },
            is_nullable: !has("NOT NULL") && !has("AUTO_INCREMENT"),
            is_bare_timestamp: name.is("TIMESTAMP") && !has("NULL"),
            names_charset: ["CHARACTER SET", "CHARSET", "COLLATE", "BINARY", "ASCII"].iter().any(|it| has(it)),
            is_generated: has("AS"),
            is_auto_increment: has("AUTO_INCREMENT"),
            default: DefaultValue::parse(sql, &attributes)?,
        })
    }

    /// `now` is the catalog's column of this name, which must have the statement's type, or the same in another length.
    pub fn column(&self, now: &CatalogColumn) -> Option<CatalogColumn> {
        // The server has then made it NOT NULL, and given the rows a time.
        if self.is_bare_timestamp && !now.is_nullable {
            return None;
        }
        let is_alias = self.column_type == "json" && now.column_type == "longtext";
        let column_type = if is_alias { now.column_type.clone() } else { self.column_type.clone() };
        let own = CatalogColumn { form: Form::of(&column_type, &now.charset), column_type, ..now.clone() };
        let is_plain = now.is_generated == self.is_generated && now.is_auto_increment == self.is_auto_increment;
        let is_same = own.form == now.form && own.type_name() == now.type_name() && length(&own) == length(now);
        let column = if is_same { now.clone() } else { own };
        (is_plain && (is_same || widens(&column, now)))
            .then_some(CatalogColumn { is_nullable: self.is_nullable || now.is_nullable, ..column })
    }

    /// Pushes what the rows that are there get in an added column. None if the statement does not tell.
    pub fn fill(&self, column: &CatalogColumn, into: &mut ColumnBuilder) -> Option<()> {
        let form = column.form.as_ref().filter(|_| !self.is_auto_increment)?;
        let is_number = matches!(form, Form::Integer { .. } | Form::Decimal { .. } | Form::Double)
            && !column.column_type.starts_with("double(");
        let text = match (&self.default, form) {
            (DefaultValue::Expression, _) => return None,
            (DefaultValue::None, Form::Timestamp(_)) if !self.is_nullable => return None,
            (DefaultValue::None | DefaultValue::Null, _) if self.is_nullable => return into.push(Value::Null).ok(),
            // It may be taken for the place of a label.
            (DefaultValue::Number(_), Form::Enum(_)) => return None,
            // The server prints the number anew, so that 007 becomes 7.
            (DefaultValue::Number(text), Form::Utf8 | Form::Latin1) => text.parse::<i64>().ok()?.to_string(),
            (DefaultValue::Text(text) | DefaultValue::Number(text), _) => text.clone(),
            (_, Form::Utf8 | Form::Latin1) => String::new(),
            (_, Form::Enum(labels)) => labels.first()?.clone(),
            _ => "0".into(),
        };
        let text = match form {
            Form::Utf8 | Form::Latin1 if !text.ends_with(' ') => text,
            Form::Enum(labels) if labels.contains(&text) => text,
            &Form::Decimal { precision: ..=38, scale } => {
                let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
                let padded = format!("{whole}.{fraction:0<0$}", usize::from(scale));
                Some(padded.trim_end_matches('.').to_owned()).filter(|_| fraction.len() <= scale.into())?
            }
            Form::Decimal { .. } => return None,
            Form::Date | Form::DateTime(_) if !text.contains('.') => text,
            _ if is_number => text,
            _ => return None,
        };
        let value = Value::parse(into.cell_type(), &text);
        into.cell_type().holds(value).then(|| into.push(value).ok())?
    }
}

impl DefaultValue {
    fn parse(sql: &str, attributes: &[Token<'_>]) -> Option<Self> {
        Some(match following(attributes, "DEFAULT") {
            None => Self::None,
            Some([null, ..]) if null.is("NULL") => Self::Null,
            Some([flag, ..]) if flag.is("TRUE") || flag.is("FALSE") => {
                Self::Number(u8::from(flag.is("TRUE")).to_string())
            }
            // The lexer knows only the escapes that the server itself writes.
            Some([text, rest @ ..])
                if text.kind == Kind::Text && rest.first().is_none_or(|it| it.kind != Kind::Text) =>
            {
                let is_plain = text.text.is_ascii() && !sql[text.span.clone()].contains('\\');
                if is_plain { Self::Text(text.text.to_string()) } else { Self::Expression }
            }
            Some(words) => {
                let number = sql[words.first()?.span.start..].split([' ', ',', ')', ';', '\n', '\t', '\r']).next()?;
                let is_number = number.trim_start_matches('-').replacen('.', "", 1).parse::<u128>().is_ok();
                if is_number { Self::Number(number.into()) } else { Self::Expression }
            }
        })
    }
}

fn catalog_spelling(type_name: &Token<'_>, parameters: &[Token<'_>]) -> String {
    let spelt = |it: &Token<'_>| if it.kind == Kind::Text { literal(it.text.trim_end()) } else { it.text.to_string() };
    let parameters = joined(parameters.iter().filter(|word| !word.is(",")).map(spelt), ",");
    match (&*type_name.text.to_lowercase(), &*parameters) {
        ("bool" | "boolean", _) => "tinyint(1)".into(),
        ("integer", _) => "int".into(),
        ("decimal" | "numeric" | "dec", "") => "decimal(10,0)".into(),
        ("decimal" | "numeric" | "dec", size) => {
            format!("decimal({size}{})", if size.contains(',') { "" } else { ",0" })
        }
        (name @ ("bit" | "char" | "binary"), "") => format!("{name}(1)"),
        (name, "") => name.into(),
        (name, parameters) => format!("{name}({parameters})"),
    }
}

fn length(column: &CatalogColumn) -> Option<u32> {
    column.model().domain().max_length
}

/// Whether every value of `old` stays as it is in `new`.
pub fn widens(old: &CatalogColumn, new: &CatalogColumn) -> bool {
    let (Some(from), Some(to)) = (&old.form, &new.form) else { return false };
    if old.charset != new.charset || old.is_generated != new.is_generated {
        return false;
    }
    let rank =
        |it: &CatalogColumn| LONG_TYPES.iter().find_map(|names| names.iter().position(|name| *name == it.type_name()));
    match (from, to) {
        (Form::Integer { .. }, Form::Integer { .. }) => {
            let ranges = old.model().integer_range().zip(new.model().integer_range());
            ranges.is_some_and(|(old, new)| new.0 <= old.0 && old.1 <= new.1)
        }
        (&Form::Decimal { precision: narrow, scale: old }, &Form::Decimal { precision, scale }) => {
            old == scale && narrow <= precision
        }
        (Form::Time(old), Form::Time(new))
        | (Form::DateTime(old), Form::DateTime(new))
        | (Form::Timestamp(old), Form::Timestamp(new)) => old <= new,
        (Form::Enum(old), Form::Enum(new)) => old.iter().all(|label| new.contains(label)),
        (Form::Set(old), Form::Set(new)) => new.starts_with(old),
        (Form::Utf8 | Form::Latin1 | Form::Bytes, _) if from == to => {
            match (rank(old), rank(new), length(old).zip(length(new))) {
                (Some(old), Some(new), _) => old <= new,
                (None, Some(1..), _) => length(old).is_some(),
                // CHAR drops trailing spaces.
                (None, None, Some((short, long))) => {
                    short <= long && (new.type_name() != "char" || old.type_name() == "char")
                }
                _ => old.column_type == new.column_type,
            }
        }
        (Form::Float | Form::Double, _) => old.column_type == new.column_type,
        _ => from == to,
    }
}

#[cfg(test)]
mod tests {
    use sqlflow_sdk::batch::{RowsBuilder, RowsReader};

    use super::*;
    use crate::tokens::tokens;

    /// What the older rows get, where the catalog has the column as `column_type`. None has the table loaded again.
    fn filled(part: &str, column_type: &str, is_nullable: bool) -> Option<String> {
        let definition = parse(part, &tokens(part))?.pop()?.definition?;
        let (form, charset) = (Form::of(column_type, "utf8mb4"), "utf8mb4".into());
        let now = CatalogColumn { column_type: column_type.into(), charset, form, is_nullable, ..Default::default() };
        let column = definition.column(&now)?;
        let types = [column.model().logical_type.cell_type()];
        let mut row = RowsBuilder::new(types);
        definition.fill(&column, &mut row.add_row()[0])?;
        Some(RowsReader::decode(row.finish().unwrap(), &types).unwrap().get(0, 0).to_string())
    }

    #[test]
    fn a_number_as_a_default_is_not_taken_for_its_own_text() {
        assert_eq!(filled("ADD c enum('0','1') DEFAULT '1'", "enum('0','1')", true).unwrap(), "1");
        assert_eq!(filled("ADD c enum('0','1') DEFAULT 1", "enum('0','1')", true), None);
        assert_eq!(filled("ADD c enum('0','1') DEFAULT TRUE", "enum('0','1')", true), None);
        assert_eq!(filled("ADD c varchar(9) DEFAULT '007'", "varchar(9)", true).unwrap(), "007");
        assert_eq!(filled("ADD c varchar(9) DEFAULT 007", "varchar(9)", true).unwrap(), "7");
        assert_eq!(filled("ADD c varchar(9) DEFAULT .5", "varchar(9)", true), None);
        assert_eq!(filled("ADD c decimal(5,2) DEFAULT -1.5", "decimal(5,2)", true).unwrap(), "-1.50");
    }

    #[test]
    fn a_bare_timestamp_is_null_only_if_the_server_left_it_nullable() {
        assert_eq!(filled("ADD c timestamp", "timestamp", true).unwrap(), "NULL");
        assert_eq!(filled("ADD c timestamp", "timestamp", false), None);
        assert_eq!(filled("ADD c timestamp NULL", "timestamp", false).unwrap(), "NULL");
    }

    #[test]
    fn a_change_of_keys_is_not_taken_for_one_of_columns() {
        let is_followed = |part| parse(part, &tokens(part)).is_some();
        assert!(is_followed("ADD c int UNIQUE KEY") && is_followed("DROP `key`"));
        for part in ["ADD c int KEY", "ADD c int UNIQUE KEY REFERENCES p (id) ON DELETE CASCADE", "DROP KEY k"] {
            assert!(!is_followed(part), "{part}");
        }
    }
}
