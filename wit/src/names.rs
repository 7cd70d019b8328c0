//! Patterns for the names of tables and columns.

use wildmatch::WildMatch;

/// Names joined by dots, with `*` and `?`. Double quotes make a part literal.
#[derive(Clone)]
pub struct NamePattern(Vec<Part>);

#[derive(Clone)]
enum Part {
    Literal(String),
    Wild(WildMatch),
}

impl NamePattern {
    pub fn parse(text: &str) -> Option<Self> {
        let (mut parts, mut rest) = (Vec::new(), text.trim());
        loop {
            let (part, after) = Part::parse(rest)?;
            parts.push(part);
            if after.is_empty() {
                return Some(Self(parts));
            }
            rest = after.strip_prefix('.')?;
        }
    }

    /// The pattern that matches only this.
    pub fn exactly(names: &[&str]) -> String {
        let quote = |name: &&str| match name.contains(['.', '"', '*', '?']) || name.trim() != *name {
            true => format!("\"{}\"", name.replace('"', "\"\"")),
            false => name.to_string(),
        };
        names.iter().filter(|name| !name.is_empty()).map(quote).collect::<Vec<_>>().join(".")
    }

    pub fn parts(&self) -> usize {
        self.0.len()
    }

    pub fn wildcards(&self) -> usize {
        self.0.iter().filter(|part| matches!(part, Part::Wild(_))).count()
    }

    /// The names of a pattern that has no wildcards.
    pub fn literal(&self) -> Option<Vec<&str>> {
        self.0.iter().map(|part| if let Part::Literal(name) = part { Some(name.as_str()) } else { None }).collect()
    }

    /// Compares from the last part backwards, as far as both go. An empty name, as the schema of an engine that has
    /// none, matches any part.
    pub fn matches(&self, names: &[&str]) -> bool {
        self.0.iter().rev().zip(names.iter().rev()).all(|(part, name)| match part {
            _ if name.is_empty() => true,
            Part::Literal(literal) => literal == name,
            Part::Wild(pattern) => pattern.matches(name),
        })
    }

    pub fn matches_in_any_case(&self, names: &[&str]) -> bool {
        let lower = |part: &Part| match part {
            Part::Literal(literal) => Part::Literal(literal.to_lowercase()),
            Part::Wild(pattern) => Part::Wild(WildMatch::new(&pattern.to_string().to_lowercase())),
        };
        let names: Vec<_> = names.iter().map(|name| name.to_lowercase()).collect();
        Self(self.0.iter().map(lower).collect()).matches(&names.iter().map(String::as_str).collect::<Vec<_>>())
    }
}

impl Part {
    fn parse(text: &str) -> Option<(Self, &str)> {
        let Some(mut rest) = text.strip_prefix('"') else {
            let (name, rest) = text.split_at(text.find(['.', '"']).unwrap_or(text.len()));
            let part =
                if name.contains(['*', '?']) { Self::Wild(WildMatch::new(name)) } else { Self::Literal(name.into()) };
            return (!name.is_empty()).then_some((part, rest));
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
}
