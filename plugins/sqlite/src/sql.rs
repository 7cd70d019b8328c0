//! Names and text as SQL, and the parts of a definition that no pragma gives.

use std::fmt::Display;

pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub fn list(items: impl IntoIterator<Item: Display>) -> String {
    joined(items, ", ")
}

pub fn joined(items: impl IntoIterator<Item: Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// Words, quoted pieces and single marks. A comment becomes a space.
pub fn pieces(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let through = |start: usize, end: &str| rest[start..].find(end).map_or(rest.len(), |at| start + at + end.len());
        let is_letter = |letter: char| letter.is_alphanumeric() || "_$".contains(letter) || !letter.is_ascii();
        let (length, is_comment) = match rest.as_bytes() {
            [] => return None,
            [b'-', b'-', ..] => (through(2, "\n"), true),
            [b'/', b'*', ..] => (through(2, "*/"), true),
            [b'[', ..] => (through(1, "]"), false),
            [b'\'' | b'"' | b'`', ..] => (through(1, &rest[..1]), false),
            _ => (rest.find(|letter| !is_letter(letter)).unwrap_or(rest.len()).max(1), false),
        };
        let piece;
        (piece, rest) = rest.split_at(length);
        Some(if is_comment { " " } else { piece })
    })
}

/// The terms of a `CREATE INDEX`, without their directions, and its `WHERE` condition.
pub fn index_parts(sql: &str) -> (Vec<String>, Option<String>) {
    let mut pieces = pieces(sql).skip_while(|piece| *piece != "(").skip(1);
    let (mut terms, mut term, mut depth) = (Vec::new(), String::new(), 0);
    for piece in pieces.by_ref() {
        match piece {
            "," | ")" if depth == 0 => terms.push(std::mem::take(&mut term).trim().to_owned()),
            _ if depth == 0
                && !term.trim().is_empty()
                && ["ASC", "DESC"].iter().any(|it| piece.eq_ignore_ascii_case(it)) => {}
            _ => term += piece,
        }
        depth += i32::from(piece == "(") - i32::from(piece == ")");
        if depth < 0 {
            break;
        }
    }
    let condition: String = pieces.skip_while(|piece| !piece.eq_ignore_ascii_case("WHERE")).skip(1).collect();
    (terms, Some(condition.trim().to_owned()).filter(|condition| !condition.is_empty()))
}

/// The same `CREATE INDEX` under another name, however the old one was quoted.
pub fn renamed_index(sql: &str, name: &str) -> String {
    let create: String = pieces(sql).take_while(|piece| !piece.eq_ignore_ascii_case("INDEX")).collect();
    let rest: String = pieces(sql).skip_while(|piece| !piece.eq_ignore_ascii_case("ON")).collect();
    format!("{create}INDEX {} {rest}", identifier(name))
}

/// For each part of a `CREATE TABLE`, the collation that it declares. The columns come first.
pub fn collations(sql: &str) -> Vec<Option<String>> {
    let (mut found, mut depth, mut previous) = (vec![None], 0, "");
    for piece in pieces(sql).skip_while(|piece| *piece != "(").filter(|piece| !piece.trim().is_empty()) {
        depth += i32::from(piece == "(") - i32::from(piece == ")");
        if depth == 1 && piece == "," {
            found.push(None);
        } else if depth == 1 && previous.eq_ignore_ascii_case("COLLATE") {
            found.pop();
            found.push(Some(piece.to_owned()));
        }
        previous = piece;
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_collation_belongs_to_its_own_column() {
        let sql = "CREATE TABLE \"t(\" (a decimal(5, 2) CHECK (a COLLATE rtrim > 0), b DEFAULT ',' collate /* */ [nocase], c)";
        assert_eq!(collations(sql), [None, Some("[nocase]".into()), None]);
    }

    #[test]
    fn an_index_is_renamed_however_its_name_is_quoted() {
        for name in ["a", "a$on", "\"on\"", "[a on]", "`a`"] {
            let sql = format!("CREATE UNIQUE INDEX {name} on a (a)");
            assert_eq!(renamed_index(&sql, "b"), "CREATE UNIQUE INDEX \"b\" on a (a)");
        }
    }

    #[test]
    fn an_index_is_taken_apart_past_quotes_and_comments() {
        let sql = "CREATE UNIQUE INDEX \"a(\" ON [t)] (substr(a, 1, 2) DESC, /* , */ b || ',''' COLLATE nocase asc)\nwhere (c > 0) -- )";
        let terms = vec!["substr(a, 1, 2)".into(), "b || ',''' COLLATE nocase".into()];
        assert_eq!(index_parts(sql), (terms, Some("(c > 0)".into())));
    }
}
