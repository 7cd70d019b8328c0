use wildmatch::WildMatch;

use crate::{Fault, Result};

/// The `tables` of a pipeline file: `schema.table` or `table`, with `*` and `?`. Double quotes make a part literal.
pub struct TablePatterns(Vec<Pattern>);

struct Pattern {
    text: String,
    schema: Option<Part>,
    name: Part,
}

enum Part {
    Literal(String),
    Wild(WildMatch),
}

impl TablePatterns {
    pub fn parse(patterns: &[String]) -> Result<Self> {
        let parsed = patterns.iter().map(|text| {
            Pattern::parse(text).ok_or_else(|| {
                Fault::needs_operator("bad-table-pattern", format!("`{text}` is not a table pattern"))
                    .advise("Write schema.table, and put double quotes around a name that holds a dot or a quote.")
            })
        });
        parsed.collect::<Result<_>>().map(Self)
    }

    /// With no patterns, everything matches.
    pub fn matches(&self, schema: &str, name: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|pattern| pattern.matches(schema, name))
    }

    /// Fails if a pattern matches none of `tables`, which is more likely a mistake than a wish.
    pub fn require_all_match(&self, tables: &[(&str, &str)]) -> Result<()> {
        let unmatched =
            self.0.iter().find(|pattern| !tables.iter().any(|(schema, name)| pattern.matches(schema, name)));
        let Some(Pattern { text, .. }) = unmatched else { return Ok(()) };
        let mut names = tables.iter().map(|(schema, name)| format!("{schema}.{name}"));
        let advice = match names.find(|name| name.to_lowercase().ends_with(&text.to_lowercase())) {
            Some(similar) => format!("Did you mean {similar}? Names are matched with their case."),
            None => "Correct `tables` in the pipeline file, or the database in the source's URL.".into(),
        };
        Err(Fault::needs_operator("no-such-table", format!("no table that can be replicated matches `{text}`"))
            .advise(advice))
    }
}

impl Pattern {
    fn parse(text: &str) -> Option<Self> {
        let (first, rest) = Part::parse(text.trim())?;
        let (schema, (name, rest)) = match rest.strip_prefix('.') {
            Some(rest) => (Some(first), Part::parse(rest)?),
            None => (None, (first, rest)),
        };
        rest.is_empty().then(|| Self { text: text.into(), schema, name })
    }

    fn matches(&self, schema: &str, name: &str) -> bool {
        self.schema.as_ref().is_none_or(|part| part.matches(schema)) && self.name.matches(name)
    }
}

impl Part {
    fn parse(text: &str) -> Option<(Self, &str)> {
        let Some(mut rest) = text.strip_prefix('"') else {
            let (part, rest) = text.split_at(text.find(['.', '"']).unwrap_or(text.len()));
            return (!part.is_empty()).then(|| (Self::Wild(WildMatch::new(part)), rest));
        };
        let mut literal = String::new();
        loop {
            let (piece, after) = rest.split_once('"')?;
            literal.push_str(piece);
            let Some(after) = after.strip_prefix('"') else { return Some((Self::Literal(literal), after)) };
            literal.push('"');
            rest = after;
        }
    }

    fn matches(&self, name: &str) -> bool {
        match self {
            Self::Literal(literal) => literal == name,
            Self::Wild(pattern) => pattern.matches(name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patterns(text: &str) -> Result<TablePatterns> {
        TablePatterns::parse(&[text.into()])
    }

    #[test]
    fn wildcards_match_and_quotes_take_them_literally() {
        for (pattern, schema, name, expected) in [
            ("public.*", "public", "a.b", true),
            ("public.*", "other", "t", false),
            ("order?", "any", "orders", true),
            ("orders", "any", "Orders", false),
            (r#"public."Mi""x.é""#, "public", "Mi\"x.é", true),
            (r#""*""#, "public", "t", false),
        ] {
            assert_eq!(patterns(pattern).unwrap().matches(schema, name), expected, "{pattern} on {schema}.{name}");
        }
    }

    #[test]
    fn malformed_patterns_are_refused() {
        for pattern in ["", "a.b.c", "a.", "\"open", "a\"b\""] {
            assert_eq!(patterns(pattern).err().unwrap().code, "bad-table-pattern", "{pattern}");
        }
    }

    #[test]
    fn a_pattern_that_matches_nothing_is_named_with_its_likely_meaning() {
        let fault = patterns("orders").unwrap().require_all_match(&[("shop", "Orders")]).unwrap_err();
        assert!(fault.message.contains("`orders`") && fault.advice.unwrap().contains("shop.Orders"));
    }
}
