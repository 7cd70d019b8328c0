//! Chooses a source's tables by the patterns of the pipeline file.

use crate::batch::{NamePattern, STAGED_PREFIX};
use crate::{Catalog, Fault, Result, SourceContext, Table};

/// The `tables` and `exclude_tables` of a pipeline file: each `schema.table` or `table`.
#[derive(Clone, Default)]
pub struct TablePatterns {
    included: Vec<(String, NamePattern)>,
    excluded: Vec<(String, NamePattern)>,
    /// Tables that a pattern may name though they are gone.
    former: Vec<(String, String)>,
}

impl TablePatterns {
    pub fn of(context: &SourceContext) -> Result<Self> {
        let former = context.former_tables.clone();
        Ok(Self { included: parse(&context.tables)?, excluded: parse(&context.excluded_tables)?, former })
    }

    /// For a pipeline that has begun with these tables, which may have gone since. So may those that it excludes.
    pub fn after<'a>(&self, known: impl IntoIterator<Item = &'a Table>) -> Self {
        let known = known.into_iter().map(|table| (table.schema.clone(), table.name.clone()));
        Self { former: known.chain(self.former.clone()).collect(), ..self.clone() }
    }

    /// Differs whenever the patterns do.
    pub fn spelling(&self) -> String {
        let texts = |patterns: &[(String, NamePattern)]| Vec::from_iter(patterns.iter().map(|(text, _)| text.clone()));
        crate::native::encode(&[texts(&self.included), texts(&self.excluded)])
    }

    /// Fails for a table that would silently fall out of the pipeline by its new name. Each is a schema and a name.
    pub fn require_still_chosen(&self, old: [&str; 2], new: [&str; 2]) -> Result<()> {
        if !self.matches(old[0], old[1]) || self.matches(new[0], new[1]) || self.excludes(new[0], new[1]) {
            return Ok(());
        }
        let [old, new] = [old, new].map(|names| NamePattern::exactly(&names));
        Err(Fault::schema_changed(format!("table {old} was renamed to {new}, which `tables` does not select")).advise(
            format!(
                "To follow it, add {new} to `tables`. To let it go, add that to `exclude_tables`. Then start again."
            ),
        ))
    }

    /// For [`Source::discover`](crate::Source::discover): the wanted ones of all the source's tables.
    pub fn select(&self, mut tables: Vec<Table>) -> Result<Catalog> {
        self.require_all_match(&tables.iter().map(|table| (&*table.schema, &*table.name)).collect::<Vec<_>>())?;
        tables.retain(|table| self.matches(&table.schema, &table.name));
        if tables.is_empty() {
            return Err(
                Fault::needs_operator("no-such-table", "there is no table to replicate").advise("Check the URL.")
            );
        }
        let ids: Vec<_> = tables.iter().map(|table| table.id).collect();
        tables.iter_mut().for_each(|table| table.foreign_keys.retain(|key| ids.contains(&key.references)));
        Ok(Catalog::of(tables))
    }

    /// With no `tables`, everything matches that is not excluded. Another pipeline's staging table takes its very name.
    pub fn matches(&self, schema: &str, name: &str) -> bool {
        let is_staged = name.starts_with(STAGED_PREFIX);
        let mut patterns = self.included.iter().filter(|(_, pattern)| !is_staged || pattern.wildcards() == 0);
        ((self.included.is_empty() && !is_staged) || patterns.any(|(_, pattern)| pattern.matches(&[schema, name])))
            && !self.excludes(schema, name)
    }

    pub fn excludes(&self, schema: &str, name: &str) -> bool {
        self.excluded.iter().any(|(_, pattern)| pattern.matches(&[schema, name]))
    }

    /// Fails if a pattern matches none of the source's `tables`, which is more likely a mistake than a wish. An exclusion
    /// with a wildcard may be meant for tables that are yet to come.
    pub fn require_all_match(&self, tables: &[(&str, &str)]) -> Result<()> {
        let exclusions = self.excluded.iter().filter(|(_, it)| it.wildcards() == 0 && self.former.is_empty());
        let all = || tables.iter().copied().chain(self.former.iter().map(|(schema, name)| (&**schema, &**name)));
        let mut patterns = self.included.iter().chain(exclusions);
        let unmatched = patterns.find(|(_, pattern)| !all().any(|(schema, name)| pattern.matches(&[schema, name])));
        let Some((text, _)) = unmatched else { return self.require_no_near_miss(tables) };
        let mut names = tables.iter().map(|(schema, name)| NamePattern::exactly(&[schema, name]));
        let advice = match names.find(|name| name.to_lowercase().ends_with(&text.to_lowercase())) {
            Some(similar) => format!("Did you mean {similar}? Names are matched with their case."),
            None => "Correct `tables` or `exclude_tables` in the pipeline file, or the source's URL.".into(),
        };
        Err(Fault::needs_operator("no-such-table", format!("no table that can be replicated matches `{text}`"))
            .advise(advice))
    }

    /// A slip of case in an exclusion would let a table out.
    fn require_no_near_miss(&self, tables: &[(&str, &str)]) -> Result<()> {
        for (schema, name) in tables.iter().filter(|(schema, name)| self.matches(schema, name)) {
            let names = [*schema, *name];
            let is_wanted = self.included.iter().any(|(_, it)| it.wildcards() == 0 && it.matches(&names));
            let near = self.excluded.iter().find(|(_, it)| it.wildcards() > 0 && it.matches_in_any_case(&names));
            if let Some((text, _)) = near.filter(|_| !is_wanted) {
                let message = format!("the exclusion `{text}` misses {} only by case", NamePattern::exactly(&names));
                return Err(Fault::needs_operator("bad-table-pattern", message)
                    .advise("Exclude that table too, or name it in `tables` to have it replicated."));
            }
        }
        Ok(())
    }
}

fn parse(texts: &[String]) -> Result<Vec<(String, NamePattern)>> {
    let parse_one = |text: &String| match NamePattern::parse(text).filter(|pattern| pattern.parts() <= 2) {
        Some(pattern) => Ok((text.clone(), pattern)),
        None => Err(Fault::needs_operator("bad-table-pattern", format!("`{text}` is not a table pattern"))
            .advise("Write schema.table, and put double quotes around a name that holds a dot or a quote.")),
    };
    texts.iter().map(parse_one).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patterns(text: &str) -> Result<TablePatterns> {
        Ok(TablePatterns { included: parse(&[text.into()])?, ..TablePatterns::default() })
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
