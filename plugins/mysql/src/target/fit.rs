//! Whether a target's column takes a source's values. One that is too small for a value makes the server warn, which
//! is caught then. This refuses what it would round, pad or rewrite without a word.

use crate::columns::CatalogColumn;
use crate::form::Form;

/// Why not, if it does not.
pub fn misfit(source: &CatalogColumn, target: &CatalogColumn) -> Option<String> {
    if source.is_generated != target.is_generated {
        Some("is generated on only one side".into())
    } else if source.is_generated {
        None
    } else if source.is_nullable && !target.is_nullable {
        Some("may be NULL on the source, but not on the target".into())
    } else if !takes(source, target) {
        Some(format!("is {} on the source, and {} on the target", source.column_type, target.column_type))
    } else {
        None
    }
}

fn takes(source: &CatalogColumn, target: &CatalogColumn) -> bool {
    let (Some(from), Some(to)) = (&source.form, &target.form) else { return false };
    let is_text = |column: &CatalogColumn| {
        !column.charset.is_empty() && !matches!(column.form, Some(Form::Enum(_) | Form::Set(_)))
    };
    match (from, to) {
        (Form::Integer { .. }, Form::Integer { .. } | Form::Decimal { .. })
        | (Form::Decimal { .. }, Form::Decimal { .. })
        | (Form::Bits(_), Form::Bits(_)) => true,
        (Form::Float | Form::Double, Form::Double) | (Form::Float, Form::Float) => {
            source.column_type == target.column_type || !target.column_type.contains('(')
        }
        (Form::Time(from), Form::Time(to))
        | (Form::DateTime(from), Form::DateTime(to))
        | (Form::Timestamp(from), Form::Timestamp(to) | Form::DateTime(to)) => from <= to,
        (Form::Enum(from), Form::Enum(to)) => from.iter().all(|label| to.contains(label)),
        // A set's members come back in the order of its definition.
        (Form::Set(from), Form::Set(to)) => to.starts_with(from),
        // CHAR drops trailing spaces.
        _ if is_text(target) && is_text(source) => target.type_name() != "char" || source.type_name() == "char",
        (Form::Enum(_) | Form::Set(_) | Form::Json | Form::Uuid | Form::Inet4 | Form::Inet6, _) if is_text(target) => {
            true
        }
        (Form::FixedBytes(_), Form::Bytes) => !is_text(target),
        _ => from == to && is_text(source) == is_text(target),
    }
}
