//! Cuts the server's SQL into tokens: the statements in its log, its table definitions and its grants.

use std::borrow::Cow;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// A keyword, a number or a bare name.
    Word,
    /// In backticks or double quotes.
    Name,
    Text,
    Symbol,
}

#[derive(Clone, Debug)]
pub struct Token<'a> {
    pub kind: Kind,
    /// Without its quotes and escapes.
    pub text: Cow<'a, str>,
    pub span: Range<usize>,
}

impl Token<'_> {
    /// Whether it is this keyword or symbol.
    pub fn is(&self, word: &str) -> bool {
        matches!(self.kind, Kind::Word | Kind::Symbol) && self.text.eq_ignore_ascii_case(word)
    }

    pub fn may_be_name(&self) -> bool {
        matches!(self.kind, Kind::Word | Kind::Name)
    }
}

pub fn tokens(sql: &str) -> Vec<Token<'_>> {
    Lexer::new(sql, true).collect()
}

/// What is inside `/*!50100 ... */` counts as SQL. The server blanks the `!` of those that it passed over.
pub struct Lexer<'a> {
    sql: &'a str,
    at: usize,
    has_backslash_escapes: bool,
}

impl<'a> Lexer<'a> {
    pub fn new(sql: &'a str, has_backslash_escapes: bool) -> Self {
        Self { sql, at: 0, has_backslash_escapes }
    }

    fn skip_blanks(&mut self) {
        loop {
            let rest = self.sql[self.at..].trim_ascii_start();
            let is_dashes = rest.strip_prefix("--").is_some_and(|after| after.bytes().next().is_none_or(|b| b <= b' '));
            let after = if let Some(code) = rest.strip_prefix("/*!").or(rest.strip_prefix("/*M!")) {
                code.trim_start_matches(|letter: char| letter.is_ascii_digit())
            } else if let Some(comment) = rest.strip_prefix("/*") {
                comment.split_once("*/").map_or("", |(_, after)| after)
            } else if is_dashes || rest.starts_with('#') {
                rest.split_once('\n').map_or("", |(_, after)| after)
            } else {
                rest.strip_prefix("*/").unwrap_or(rest)
            };
            self.at = self.sql.len() - after.len();
            if after.len() == rest.len() {
                return;
            }
        }
    }

    /// Returns the text, and the length with its quotes.
    fn quoted(&self, quote: char) -> (String, usize) {
        let rest = &self.sql[self.at..];
        let (mut text, mut letters) = (String::new(), rest.char_indices().skip(1).peekable());
        while let Some((place, letter)) = letters.next() {
            match letter {
                '\\' if quote != '`' && self.has_backslash_escapes => match letters.next() {
                    Some((_, '0')) => text.push('\0'),
                    Some((_, 'n')) => text.push('\n'),
                    Some((_, 'r')) => text.push('\r'),
                    Some((_, 'Z')) => text.push('\x1a'),
                    other => text.extend(other.map(|(_, letter)| letter)),
                },
                _ if letter == quote && letters.next_if(|(_, next)| *next == quote).is_none() => {
                    return (text, place + 1);
                }
                _ => text.push(letter),
            }
        }
        (text, rest.len())
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        self.skip_blanks();
        let rest = &self.sql[self.at..];
        let in_word = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '_' | '$' | '\u{80}'..);
        let (kind, text, length) = match rest.chars().next()? {
            quote @ ('`' | '"' | '\'') => {
                let (text, length) = self.quoted(quote);
                (if quote == '\'' { Kind::Text } else { Kind::Name }, text.into(), length)
            }
            first if in_word(first) => {
                let length = rest.find(|letter| !in_word(letter)).unwrap_or(rest.len());
                (Kind::Word, rest[..length].into(), length)
            }
            _ => (Kind::Symbol, rest[..1].into(), 1),
        };
        self.at += length;
        Some(Token { kind, text, span: self.at - length..self.at })
    }
}

/// The tokens after `words`, which are separated by spaces.
pub fn after<'t, 'a>(tokens: &'t [Token<'a>], words: &str) -> Option<&'t [Token<'a>]> {
    words.split(' ').try_fold(tokens, |rest, word| rest.split_first().filter(|it| it.0.is(word)).map(|it| it.1))
}

/// Passes over those of `phrases` that come next, in that order.
pub fn skip<'t, 'a>(tokens: &'t [Token<'a>], phrases: &[&str]) -> &'t [Token<'a>] {
    phrases.iter().fold(tokens, |rest, phrase| after(rest, phrase).unwrap_or(rest))
}

/// The tokens after the first `words`, wherever those are.
pub fn following<'t, 'a>(tokens: &'t [Token<'a>], words: &str) -> Option<&'t [Token<'a>]> {
    (0..tokens.len()).find_map(|start| after(&tokens[start..], words))
}

/// Splits at the commas outside parentheses.
pub fn items<'t, 'a>(tokens: &'t [Token<'a>]) -> impl Iterator<Item = &'t [Token<'a>]> {
    let mut depth = 0;
    tokens.split(move |token| {
        depth += i32::from(token.is("(")) - i32::from(token.is(")"));
        depth == 0 && token.is(",")
    })
}

/// What is inside the first pair of parentheses, and what follows it.
pub fn parenthesised<'t, 'a>(tokens: &'t [Token<'a>]) -> Option<(&'t [Token<'a>], &'t [Token<'a>])> {
    let (rest, mut depth) = (following(tokens, "(")?, 1);
    let end = rest.iter().position(|token| {
        depth += i32::from(token.is("(")) - i32::from(token.is(")"));
        depth == 0
    })?;
    Some((&rest[..end], &rest[end + 1..]))
}

/// `sql` with each span replaced. The spans are in order.
pub fn replaced(sql: &str, edits: impl IntoIterator<Item = (Range<usize>, String)>) -> String {
    let (mut edited, mut copied) = (String::new(), 0);
    for (span, text) in edits {
        edited.extend([&sql[copied..span.start], &text]);
        copied = span.end;
    }
    edited + &sql[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(lexer: Lexer<'_>) -> Vec<String> {
        lexer.map(|token| token.text.into_owned()).collect()
    }

    #[test]
    fn comments_go_and_conditional_code_stays() {
        let sql = "/* a */ DROP -- b\n/*!40005 TEMPORARY */ TABLE # c\n`x``y`.é, 'it''s\\n' /* 99999 no */ 1--2";
        assert_eq!(
            texts(Lexer::new(sql, true)),
            ["DROP", "TEMPORARY", "TABLE", "x`y", ".", "é", ",", "it's\n", "1", "-", "-", "2"]
        );
    }

    #[test]
    fn a_backslash_is_plain_where_the_mode_says_so() {
        assert_eq!(texts(Lexer::new(r"'a\', b", false)), [r"a\", ",", "b"]);
    }
}
