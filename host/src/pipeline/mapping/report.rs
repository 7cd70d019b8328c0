//! What an operator is told of a mapping: its risks beforehand, and the cure for a value that does not fit.

use std::collections::BTreeMap;

use sqlflow_batch::Value;
use sqlflow_control::api::admin::ColumnMapping;
use sqlflow_control::spec::{Mask, Retype, Unfit};
use sqlflow_control::status::Fault;

use super::fit::{Misfit, Pair};
use super::{ColumnRoute, Mapping, TableRoute};
use crate::sandbox::model::{Catalog, Column, LogicalType, Oddity, Table, TableId};

const NAMES_PER_NOTE: usize = 30;
const RETYPE_ADVICE: &str =
    "Change that column on the target; or reset the pipeline, drop the table there and load again.";

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Number,
    Day,
    Clock,
    Text,
    Bytes,
    Uuid,
}

fn kind(column: &Column) -> Kind {
    use LogicalType::*;
    match column.logical_type {
        Boolean | Int16 | Int32 | Int64 | Uint64 | Float32 | Float64 | Decimal(_) | BigDecimal => Kind::Number,
        Date | Timestamp | TimestampUtc => Kind::Day,
        Time => Kind::Clock,
        Text | Interval | Json | Other => Kind::Text,
        Bytes => Kind::Bytes,
        Uuid => Kind::Uuid,
    }
}

/// Before and after the point. None is any number.
fn digits(column: &Column) -> [Option<usize>; 2] {
    let domain = column.domain();
    match (column.logical_type, column.integer_range()) {
        (_, Some((_, most))) => [Some(most.to_string().len()), Some(0)],
        (LogicalType::Decimal(digits), _) => {
            [digits.precision.saturating_sub(digits.scale), digits.scale].map(|count| Some(count.into()))
        }
        (LogicalType::Date, _) => [None, Some(0)],
        (LogicalType::Time | LogicalType::Timestamp | LogicalType::TimestampUtc, _) => {
            [None, Some(1 + domain.fraction_digits.map_or(6, usize::from))]
        }
        _ => [domain.whole_digits, domain.fraction_digits].map(|count| count.map(usize::from)),
    }
}

fn exceeds<T: PartialOrd>(from: Option<T>, to: Option<T>) -> bool {
    to.is_some_and(|to| from.is_none_or(|from| from > to))
}

impl Pair {
    /// How the source's values may fail to fit.
    pub(super) fn risks(&self) -> Vec<Misfit> {
        let Pair { source, target, from, to, .. } = self;
        let mut risks = Vec::from_iter((source.nullable && !target.nullable).then_some(Misfit::Null));
        if self.is_same_type {
            return risks;
        }
        let is_spelled_out = |oddity: &Oddity| match (oddity, kind(target)) {
            (Oddity::Nul, kind) => kind != Kind::Text,
            (Oddity::AnyType, _) => self.retype.is_some(),
            (_, kind) => matches!(kind, Kind::Text | Kind::Bytes),
        };
        let oddities = from.oddities.iter().filter(|it| !to.oddities.contains(it) && !is_spelled_out(it));
        risks.extend(oddities.map(|oddity| Misfit::Odd(*oddity)));

        let is_parsed = !matches!(kind(target), Kind::Text | Kind::Bytes) || target.logical_type == LogicalType::Json;
        let is_retyped = source.logical_type != target.logical_type;
        let length = if kind(source) == Kind::Uuid { Some(36) } else { from.max_length };
        let ([whole, fraction], [room, scale]) = (digits(source), digits(target));
        let (is_out_of_range, has_more_digits) = match (kind(target), target.logical_type) {
            _ if kind(source) != kind(target) => (false, false),
            (_, LogicalType::Float32) => {
                (false, is_retyped && exceeds(whole.zip(fraction).map(|(a, b)| a + b), Some(6)))
            }
            (_, LogicalType::Float64) => {
                let is_float = matches!(source.logical_type, LogicalType::Float32 | LogicalType::Float64);
                (false, !is_float && exceeds(whole.zip(fraction).map(|(a, b)| a + b), Some(15)))
            }
            (Kind::Number, _) => match (source.integer_range(), self.integers) {
                (Some(from), Some(to)) => (from.0 < to.0 || from.1 > to.1, false),
                (_, Some(to)) => (to.0 == 0 || exceeds(whole, room.map(|count| count - 1)), exceeds(fraction, scale)),
                _ => (exceeds(whole, room), exceeds(fraction, scale)),
            },
            _ => {
                let is_comparable =
                    (source.logical_type == LogicalType::Date) == (target.logical_type == LogicalType::Date);
                let is_within =
                    |to: (i64, i64)| from.range.is_some_and(|from| is_comparable && to.0 <= from.0 && from.1 <= to.1);
                (to.range.is_some_and(|to| !is_within(to)), exceeds(fraction, scale))
            }
        };
        let more = [
            (kind(source) == Kind::Text && is_retyped && is_parsed, Misfit::Odd(Oddity::AnyType)),
            (exceeds(length, to.max_length), Misfit::TooLong),
            (is_out_of_range, Misfit::OutOfRange),
            (has_more_digits, Misfit::TooManyDigits),
        ];
        for (_, misfit) in more.into_iter().filter(|(is_risk, _)| *is_risk) {
            risks.extend((!risks.contains(&misfit)).then_some(misfit));
        }
        risks
    }

    fn describe(&self, misfit: Misfit) -> String {
        let unit = if kind(&self.target) == Kind::Bytes { "bytes" } else { "characters" };
        match misfit {
            Misfit::TooLong => return format!("over {} {unit}", self.to.max_length.unwrap_or_default()),
            Misfit::Null => "NULL",
            Misfit::OutOfRange if kind(&self.target) == Kind::Number => "too large a number",
            Misfit::OutOfRange => "a date out of range",
            Misfit::TooManyDigits => "too many digits",
            Misfit::Odd(Oddity::Nul) => "a NUL in text",
            Misfit::Odd(Oddity::NotANumber) => "NaN or infinity",
            Misfit::Odd(Oddity::InfiniteDate) => "an infinite date",
            Misfit::Odd(Oddity::ZeroDate) => "a zero date",
            Misfit::Odd(Oddity::EndOfDay) => "24:00:00",
            Misfit::Odd(Oddity::Duration) => "a time that is negative or over a day",
            Misfit::Odd(Oddity::AnyType) => "a value of another type",
        }
        .to_owned()
    }

    /// Why no value at all could go from the one to the other, and the cure.
    fn problem(&self) -> Option<String> {
        let (from, to, native) = (kind(&self.source), kind(&self.target), &self.target.native_type);
        match (self.retype, &self.rule) {
            (Some(Retype::Text), _) if to != Kind::Text => {
                Some(format!("is {native} on the target, and `types` wants text. {RETYPE_ADVICE}"))
            }
            (Some(Retype::Bytes), _) if to != Kind::Bytes => {
                Some(format!("is {native} on the target, and `types` wants bytes. {RETYPE_ADVICE}"))
            }
            (None, _)
                if from != to
                    && (from == Kind::Bytes || to == Kind::Bytes || !(from == Kind::Text || to == Kind::Text)) =>
            {
                Some(format!(
                    "is {} on the source, and {native} on the target. {RETYPE_ADVICE}",
                    self.source.native_type
                ))
            }
            (_, Some(Unfit::Constant(text))) if self.constant(text, &mut String::new()).is_err() => {
                Some(format!("is {native} on the target, which cannot hold the constant in `unfit`. Choose another."))
            }
            _ => None,
        }
    }
}

impl Mapping {
    fn columns(&self) -> impl Iterator<Item = (&TableRoute, &ColumnRoute)> {
        let mut routes: Vec<_> =
            self.routes.iter().filter(|(id, route)| **id == route.destination).map(|it| it.1).collect();
        routes.sort_by_key(|route| route.source.label());
        routes.into_iter().flat_map(|route| route.columns.iter().map(move |column| (route, column)))
    }

    pub(super) fn problems(&self) -> Vec<String> {
        self.columns()
            .filter_map(|(_, column)| Some(format!("Column {} {}", column.pattern, column.pair.problem()?)))
            .collect()
    }

    pub fn describe(&self) -> Vec<ColumnMapping> {
        let describe = |(route, ColumnRoute { pair, pattern, mask, .. }): (&TableRoute, &ColumnRoute)| {
            let mask = mask.as_ref().map(|mask| match mask {
                Mask::Hash => "hashed",
                Mask::Null => "masked with NULL",
                Mask::Constant(_) => "masked with a constant",
            });
            let rule = pair.rule.as_ref().map(|rule| match rule {
                Unfit::Null => "what does not fit becomes NULL",
                Unfit::Trim => "what does not fit is trimmed",
                Unfit::Constant(_) => "what does not fit becomes a constant",
            });
            ColumnMapping {
                column: pattern.clone(),
                source_type: pair.source.native_type.clone(),
                target_column: format!("{}.{}", route.destination_label, pair.target.name),
                target_type: pair.target.native_type.clone(),
                risks: pair.risks().into_iter().map(|misfit| pair.describe(misfit)).collect(),
                rule: mask.or(rule).map(str::to_owned),
            }
        };
        self.columns().map(describe).collect()
    }
}

impl ColumnRoute {
    /// It names first the rules that work with the target's column as it is.
    pub(super) fn misfit(&self, row: String, value: Value<'_>, misfit: Misfit) -> Fault {
        let ColumnRoute { pair, pattern, .. } = self;
        let shown = match value {
            Value::Null | Value::Bytes(_) => String::new(),
            _ => format!(": {:.80}", value.to_string().escape_debug().take(80).collect::<String>()),
        };
        let (name, native, what) = (&pair.source.name, &pair.target.native_type, pair.describe(misfit));
        let message = format!("{row}, column {name}: the target's {native} cannot hold {what}{shown}");

        let pattern = toml::Value::from(pattern.as_str());
        let constant = match (kind(&pair.target), pair.target.logical_type) {
            (Kind::Number, _) => "0",
            (Kind::Day, _) => "1970-01-02",
            (Kind::Clock, _) => "00:00:00",
            (Kind::Uuid, _) => "00000000-0000-0000-0000-000000000000",
            (_, LogicalType::Json) => "null",
            _ => "",
        };
        let rules = [
            pair.fit(value, true, &mut String::new()).is_ok().then(|| "\"trim\"".to_owned()),
            pair.target.nullable.then(|| "\"null\"".to_owned()),
            Some(format!("{{ constant = \"{constant}\" }}")),
        ];
        let lines: String =
            rules.into_iter().flatten().map(|rule| format!("\nunfit = {{ {pattern} = {rule} }}")).collect();
        let mut advice = Vec::from_iter(
            (!pair.is_key)
                .then(|| format!("To map such values, put one of these lines in [[target]], and start again:{lines}")),
        );
        if !pair.is_key && !pair.target.nullable {
            advice.push("The rule \"null\" works once that column allows NULL on the target.".to_owned());
        }
        if matches!(misfit, Misfit::Null | Misfit::TooLong) {
            advice.push("To keep them, change that column on the target, and start again.".to_owned());
        } else {
            let retype = if misfit == Misfit::Odd(Oddity::Nul) { "bytes" } else { "text" };
            let is_ready = retype == "text" && pair.target.logical_type == LogicalType::Text;
            let first = if is_ready { String::new() } else { format!(" {RETYPE_ADVICE}") };
            advice.push(format!(
                "To keep them, have the column hold {retype}.{first} Put this in [[target]]:\ntypes = {{ {pattern} = \"{retype}\" }}"
            ));
        }
        advice.push("If there is such a line already, add the entry between its braces.".to_owned());
        Fault::needs_operator("value-does-not-fit", message).with_advice(advice.join("\n"))
    }
}

/// What the target does not get, since it adopts these tables.
pub fn left_out(source: &Catalog, wanted: &Catalog, destinations: &BTreeMap<TableId, TableId>) -> Vec<String> {
    let adopted = || source.tables.iter().filter(|table| destinations.get(&table.id) == Some(&table.id));
    let is_lost =
        |table: &Table, references| destinations.contains_key(&table.id) || destinations.contains_key(references);
    let keys = source.tables.iter().flat_map(|table| {
        let lost = table.foreign_keys.iter().filter(move |key| is_lost(table, &key.references));
        lost.map(|key| format!("{} on {}", key.name, table.label()))
    });
    let definitions =
        adopted().filter_map(|table| Some(format!("of {}, {}", table.label(), table.native_only.as_ref()?)));
    let merged = adopted().filter(|table| table.partitioned).map(Table::label);
    let apart = source
        .tables
        .iter()
        .filter(|it| it.partitioned && it.parent.is_none() && wanted.tables.iter().all(|kept| kept.id != it.id));
    let notes: [(_, Vec<_>); 4] = [
        ("Left out: foreign keys:", keys.collect()),
        ("Left out:", definitions.collect()),
        ("These become one table with all their partitions' rows:", merged.collect()),
        (
            "The partitions of these become tables of their own, since their keys differ:",
            apart.map(Table::label).collect(),
        ),
    ];
    let note = |(title, mut items): (&str, Vec<String>)| {
        if items.len() > NAMES_PER_NOTE {
            let more = items.split_off(NAMES_PER_NOTE).len();
            items.push(format!("and {more} more"));
        }
        (!items.is_empty()).then(|| format!("{title} {}.", items.join("; ")))
    };
    notes.into_iter().filter_map(note).collect()
}
