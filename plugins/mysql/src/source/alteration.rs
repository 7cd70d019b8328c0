//! What an `ALTER TABLE` does to columns, by its own words: the catalog may be several statements further by the time
//! that the stream reads it.

use sqlflow_sdk::batch::{ColumnBuilder, Value};

use crate::columns::CatalogColumn;
use crate::form::Form;
use crate::sql::{joined, literal};
use crate::tokens::{Kind, Token, after, following, items, parenthesised, skip};

/// With these, the rows get values that the statement does not give, or the table gets another key.
const UNFOLLOWED: [&str; 4] = ["PRIMARY", "KEY", "SERIAL", "REFERENCES"];
const NOT_COLUMNS: [&str; 7] = ["PRIMARY", "FOREIGN", "CONSTRAINT", "PARTITION", "PERIOD", "SYSTEM", "VECTOR"];
const LONG_TYPES: [[&str; 4]; 2] =
    [["tinytext", "text", "mediumtext", "longtext"], ["tinyblob", "blob", "mediumblob", "longblob"]];

pub struct ColumnChange {
    /// None for one that is added.
    pub old: Option<String>,
    /// None for one that is dropped.
    pub new: Option<String>,
    pub definition: Option<Definition>,
    /// The column that it comes after, or None for the first.
    pub after: Option<Option<String>>,
}

pub struct Definition {
    /// As the catalog would spell it.
    column_type: String,
    pub is_nullable: bool,
    pub names_charset: bool,
    pub is_generated: bool,
    pub is_auto_increment: bool,
    default: Default,
}

enum Default {
    None,
    Null,
    Literal(String),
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
        let (definition, after) = match words.get(1..)? {
            [definition @ .., first] if first.is("FIRST") => (definition, Some(None)),
            [definition @ .., word, other] if word.is("AFTER") => (definition, Some(Some(other.text.to_string()))),
            definition => (definition, None),
        };
        Some(ColumnChange {
            old,
            new: Some(name(words)?),
            definition: Some(Definition::parse(sql, definition)?),
            after,
        })
    };
    let plain = |new| Some(ColumnChange { old: Some(name(rest)?), new, definition: None, after: None });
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
        if UNFOLLOWED.iter().any(|word| has(word)) && !has("UNIQUE KEY") {
            return None;
        }
        let spelt =
            |it: &Token<'_>| if it.kind == Kind::Text { literal(it.text.trim_end()) } else { it.text.to_string() };
        let parameters = joined(parameters.iter().filter(|word| !word.is(",")).map(spelt), ",");
        let column_type = match (&*name.text.to_lowercase(), &*parameters) {
            ("bool" | "boolean", _) => "tinyint(1)".into(),
            ("integer", _) => "int".into(),
            ("decimal" | "numeric" | "dec", "") => "decimal(10,0)".into(),
            ("decimal" | "numeric" | "dec", size) => {
                format!("decimal({size}{})", if size.contains(',') { "" } else { ",0" })
            }
            (name @ ("bit" | "char" | "binary"), "") => format!("{name}(1)"),
            (name, "") => name.into(),
            (name, parameters) => format!("{name}({parameters})"),
        };
        let default = match following(&attributes, "DEFAULT") {
            None => Default::None,
            Some([null, ..]) if null.is("NULL") => Default::Null,
            Some([flag, ..]) if flag.is("TRUE") || flag.is("FALSE") => {
                Default::Literal(u8::from(flag.is("TRUE")).to_string())
            }
            // The lexer knows only the escapes that the server itself writes.
            Some([text, rest @ ..])
                if text.kind == Kind::Text && rest.first().is_none_or(|it| it.kind != Kind::Text) =>
            {
                let is_plain = text.text.is_ascii() && !sql[text.span.clone()].contains('\\');
                if is_plain { Default::Literal(text.text.to_string()) } else { Default::Expression }
            }
            Some(words) => {
                let number = sql[words.first()?.span.start..].split([' ', ',', ')', ';', '\n', '\t', '\r']).next()?;
                let is_number = number.trim_start_matches('-').replacen('.', "", 1).parse::<u128>().is_ok();
                if is_number { Default::Literal(number.into()) } else { Default::Expression }
            }
        };
        Some(Self {
            column_type: column_type + if has("UNSIGNED") || has("ZEROFILL") { " unsigned" } else { "" },
            is_nullable: !has("NOT NULL") && !has("AUTO_INCREMENT"),
            names_charset: ["CHARACTER SET", "CHARSET", "COLLATE", "BINARY", "ASCII"].iter().any(|it| has(it)),
            is_generated: has("AS"),
            is_auto_increment: has("AUTO_INCREMENT"),
            default,
        })
    }

    /// `now` is the catalog's column of this name, which must have the statement's type, or the same in another length.
    pub fn column(&self, now: &CatalogColumn) -> Option<CatalogColumn> {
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
            (Default::Expression, _) => return None,
            (Default::None, Form::Timestamp(_)) if !self.is_nullable => return None,
            (Default::None | Default::Null, _) if self.is_nullable => return into.push(Value::Null).ok(),
            (Default::Literal(text), _) => text.clone(),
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
