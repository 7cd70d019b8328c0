//! Numbers in the text of MySQL's JSON. The server's own parser makes a double of a decimal, so a document with a
//! number that might be one is built from SQL's literals instead.

use crate::sql::literal;

/// As the server prints it.
pub fn double(number: f64) -> String {
    let is_whole = number.fract() == 0.0;
    match number.abs() {
        size if size != 0.0 && (size < 1e-15 || (size >= 1e15 && is_whole)) => format!("{number:e}"),
        _ if is_whole => format!("{number}.0"),
        _ => number.to_string(),
    }
}

/// An expression for the document, unless its text would do.
pub fn exact_expression(document: &str) -> Option<String> {
    if !pieces(document).any(is_fragile_number) {
        return None;
    }
    let as_sql = |piece: &str| {
        Some(match piece {
            "{" => "json_object(".to_owned(),
            "[" => "json_array(".to_owned(),
            "}" | "]" => ")".to_owned(),
            ":" => ",".to_owned(),
            _ if piece.starts_with('"') => literal(&serde_json::from_str::<String>(piece).ok()?),
            _ if is_double(piece) && !piece.contains('e') => format!("{piece}e0"),
            _ => piece.to_owned(),
        })
    };
    // What is no valid JSON is left for the server to refuse, and never gets into SQL.
    serde_json::from_str::<serde::de::IgnoredAny>(document).ok()?;
    Some(format!("cast({} AS json)", pieces(document).map(as_sql).collect::<Option<String>>()?))
}

fn is_double(piece: &str) -> bool {
    piece.parse().is_ok_and(|number| double(number) == piece)
}

/// Whether the server's parser might not give it back as it is spelt.
fn is_fragile_number(piece: &str) -> bool {
    let is_integer = || piece.parse::<i64>().is_ok() || piece.parse::<u64>().is_ok();
    piece.starts_with(|first: char| first == '-' || first.is_ascii_digit())
        && !is_integer()
        && (piece.len() > 15 || piece.contains('e') || !is_double(piece))
}

/// Strings, numbers, words and single marks.
fn pieces(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let mut is_escaped = false;
        let closes = |byte: &u8| {
            let closes = *byte == b'"' && !is_escaped;
            is_escaped = *byte == b'\\' && !is_escaped;
            closes
        };
        let length = match rest.as_bytes() {
            [] => return None,
            [b'"', inside @ ..] => inside.iter().position(closes).map_or(rest.len(), |end| end + 2),
            _ => rest.find(['"', '{', '}', '[', ']', ',', ':', ' ', '\t', '\n', '\r']).unwrap_or(rest.len()).max(1),
        };
        let piece;
        (piece, rest) = rest.split_at(length);
        Some(piece)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_document_with_a_fragile_number_is_rebuilt() {
        assert_eq!(exact_expression(r#"{"2.50": [1.5, -7, 18446744073709551615, "\\\" 1e9"]}"#), None);
        assert_eq!(
            exact_expression(r#"{"it's": [2.50, 0.5, 1e30, null, true]}"#).unwrap(),
            "cast(json_object('it''s', json_array(2.50, 0.5e0, 1e30, null, true)) AS json)"
        );
        assert_eq!(exact_expression("[2.50, sleep(1)]"), None);
    }

    #[test]
    fn a_number_is_found_after_any_blank() {
        assert_eq!(exact_expression("[\r\n\t2.50\n]").unwrap(), "cast(json_array(\r\n\t2.50\n) AS json)");
    }

    #[test]
    fn half_a_surrogate_pair_is_left_for_the_server_to_refuse() {
        assert_eq!(exact_expression(r#"[2.50, "a\ud800"]"#), None);
    }
}
