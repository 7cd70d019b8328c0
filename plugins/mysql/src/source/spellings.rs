//! Which letters a collation takes for equal, asked of the server. A cascade finds its rows by them.

use std::collections::HashMap;

use sqlflow_sdk::Result;

use crate::sql::identifier;
use crate::wire::Connection;

/// They equal their jamo, and would be two thirds of the list.
const HANGUL_SYLLABLES: std::ops::RangeInclusive<char> = '\u{ac00}'..='\u{d7a3}';

/// For `Ignored::spellings`.
pub fn of(connection: &mut Connection, collation: &str) -> Result<Vec<(char, String)>> {
    let character_set = identifier(collation.split('_').next().unwrap_or_default());
    let digits = (0..16).map(|digit| format!("SELECT {digit} AS n")).collect::<Vec<_>>().join(" UNION ALL ");
    // The last two code points show whether all past U+FFFF are one.
    let sql = format!(
        "WITH digit AS ({digits}), point AS (
             SELECT a.n * 4096 + b.n * 256 + c.n * 16 + d.n AS n FROM digit a, digit b, digit c, digit d
             UNION ALL SELECT 1114110 UNION ALL SELECT 1114111),
         letter AS (
             SELECT n, CONVERT(CONVERT(unhex(lpad(hex(n), 8, '0')) USING utf32) USING {character_set}) AS text FROM point
             WHERE n NOT BETWEEN 0xD800 AND 0xDFFF)
         SELECT n, hex(weight_string(text COLLATE {})) FROM letter WHERE n = 63 OR hex(text) <> '3F' ORDER BY n",
        identifier(collation)
    );
    let letter = |[point, weight]: [String; 2]| Some((char::from_u32(point.parse().ok()?)?, weight));
    Ok(from_weights(&Vec::from_iter(connection.table(&sql)?.into_iter().filter_map(letter))))
}

/// Letters of one weight are equal, and one whose weight is several others' equals those.
fn from_weights(letters: &[(char, String)]) -> Vec<(char, String)> {
    // Targets look ASCII up in lower case.
    let mut speakers = HashMap::new();
    for (letter, weight) in letters.iter().filter(|(letter, _)| letter.is_ascii_lowercase()).chain(letters) {
        speakers.entry(weight.as_bytes()).or_insert(*letter);
    }
    let unit = letters.iter().find(|(letter, _)| *letter == '0').map_or(1, |(_, weight)| weight.len().max(1));
    let spelling = |(letter, weight): &(char, String)| {
        let parts = weight.as_bytes().chunks(unit).map(|part| speakers.get(part));
        let common = parts.collect::<Option<String>>().unwrap_or_else(|| speakers[weight.as_bytes()].into());
        (*letter != ' ' && !HANGUL_SYLLABLES.contains(letter) && !common.chars().eq([*letter]))
            .then_some((*letter, common))
    };
    letters.iter().filter_map(spelling).collect()
}
