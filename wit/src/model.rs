//! Methods on the interface's records, written once for the host and the SDK.

/// Gives the generated records of the interface the methods that both of its sides need. Each side has its own copy of
/// those records, and calls this where `Column`, `Digits`, `Domain`, `LogicalType`, `Oddity` and `Table` are in scope.
#[macro_export]
macro_rules! model_methods {
    () => {
        impl LogicalType {
            /// How batches hold values of this type.
            pub fn cell_type(self) -> $crate::CellType {
                use $crate::CellType;
                match self {
                    Self::Boolean => CellType::Boolean,
                    Self::Int16 => CellType::Int16,
                    Self::Int32 => CellType::Int32,
                    Self::Int64 => CellType::Int64,
                    Self::Uint64 => CellType::UInt64,
                    Self::Float32 => CellType::Float32,
                    Self::Float64 => CellType::Float64,
                    Self::Decimal(Digits { precision, scale }) => CellType::Decimal { precision, scale },
                    Self::Bytes => CellType::Bytes,
                    Self::Date => CellType::Date,
                    Self::Time => CellType::Time,
                    Self::Timestamp => CellType::Timestamp,
                    Self::TimestampUtc => CellType::TimestampUtc,
                    Self::Uuid => CellType::Uuid,
                    Self::Text | Self::BigDecimal | Self::Interval | Self::Json | Self::Other => CellType::Text,
                }
            }

            /// As the interface spells it.
            pub fn name(self) -> String {
                match self {
                    Self::Decimal(Digits { precision, scale }) => format!("decimal({precision},{scale})"),
                    Self::TimestampUtc => "timestamp-utc".into(),
                    Self::BigDecimal => "big-decimal".into(),
                    other => format!("{other:?}").trim_start_matches("LogicalType::").to_lowercase(),
                }
            }
        }

        impl Domain {
            /// With no limits.
            pub fn with(oddities: &[Oddity]) -> Self {
                let (max_length, range, whole_digits, fraction_digits, collation, ignores, is_counted) =
                    Default::default();
                let oddities = oddities.to_vec();
                Self { max_length, range, whole_digits, fraction_digits, oddities, collation, ignores, is_counted }
            }
        }

        impl Column {
            pub fn domain(&self) -> Domain {
                self.domain.clone().unwrap_or_else(|| Domain::with(&[]))
            }

            pub fn is_compared_exactly(&self) -> bool {
                self.domain.as_ref().is_none_or(|domain| domain.ignores.is_none())
            }

            /// The one spelling of all the texts that are equal to this one in the column.
            pub fn common_spelling(&self, text: &str) -> String {
                let Some(ignored) = self.domain.as_ref().and_then(|domain| domain.ignores.as_ref()) else {
                    return text.into();
                };
                let text = match &ignored.spellings {
                    Some(spellings) => $crate::respelled(text, spellings),
                    None => {
                        let text = if ignored.accents { $crate::without_accents(text) } else { text.into() };
                        if ignored.letter_case { text.to_lowercase() } else { text }
                    }
                };
                if ignored.trailing_spaces { text.trim_end_matches(' ').into() } else { text }
            }

            /// The least and the greatest value of a column of integers or booleans.
            pub fn integer_range(&self) -> Option<(i128, i128)> {
                let of_type = match self.logical_type {
                    LogicalType::Boolean => (0, 1),
                    LogicalType::Int16 => (i16::MIN.into(), i16::MAX.into()),
                    LogicalType::Int32 => (i32::MIN.into(), i32::MAX.into()),
                    LogicalType::Int64 => (i64::MIN.into(), i64::MAX.into()),
                    LogicalType::Uint64 => (0, u64::MAX.into()),
                    _ => return None,
                };
                Some(self.domain().range.map_or(of_type, |(least, most)| (least.into(), most.into())))
            }
        }

        impl Table {
            /// With no schema and no key. `id` must stay the same for as long as the table exists.
            pub fn new(id: u32, name: &str, columns: Vec<Column>) -> Self {
                let (schema, key, indexes, foreign_keys, parent, partitioned) = Default::default();
                let (estimated_rows, native, native_only, stamp) = Default::default();
                Self {
                    id,
                    version: 1,
                    schema,
                    name: name.into(),
                    columns,
                    key,
                    indexes,
                    foreign_keys,
                    parent,
                    partitioned,
                    estimated_rows,
                    native,
                    native_only,
                    stamp,
                }
            }

            pub fn cell_types(&self) -> Vec<$crate::CellType> {
                self.columns.iter().map(|column| column.logical_type.cell_type()).collect()
            }

            /// The name for messages. It is not quoted, so it is not for SQL.
            pub fn label(&self) -> String {
                if self.schema.is_empty() { self.name.clone() } else { format!("{}.{}", self.schema, self.name) }
            }

            /// The place of a column. Engines that ignore the case of names do not always spell one the same.
            pub fn place(&self, name: &str) -> Option<usize> {
                let exact = self.columns.iter().position(|column| column.name == name);
                exact.or_else(|| self.columns.iter().position(|it| it.name.to_lowercase() == name.to_lowercase()))
            }

            /// Says where a cell was given that its column cannot take.
            pub fn explain(&self, misplaced: $crate::typed::Misplaced) -> String {
                let $crate::typed::Misplaced { place, error } = misplaced;
                let Some(column) = place.map(|place| &self.columns[place]) else {
                    return format!("table {}: {error}", self.label());
                };
                let why = match error {
                    $crate::BatchError::WrongType(_) => format!(
                        "a cell does not fit its type, {}; give a cell of that type, or its canonical text",
                        column.logical_type.name()
                    ),
                    other => other.to_string(),
                };
                format!("table {}, column {}: {why}", self.label(), column.name)
            }

            /// The key's columns, or all of them if there is no key.
            pub fn identity(&self) -> Vec<usize> {
                match &self.key[..] {
                    [] => (0..self.columns.len()).collect(),
                    key => key.iter().map(|place| usize::from(*place)).collect(),
                }
            }

            /// Names a row for messages by its [`identity`](Self::identity).
            pub fn label_row(&self, text: impl Fn(usize) -> Option<String>) -> String {
                let cell = |at: usize| Some(format!("{} = {}", self.columns[at].name, $crate::key_text(&text(at)?)));
                let cells: Vec<_> = self.identity().into_iter().filter_map(cell).collect();
                format!("table {}, row ({})", self.label(), cells.join(", "))
            }
        }
    };
}

/// A value within a row's label. Rows are set aside by their labels, so no label may begin with another row's: a long
/// value ends in a checksum of the whole, and one that could pass for the end of a value is quoted.
pub fn key_text(value: &str) -> String {
    const SHOWN: usize = 80;
    let shown = match value.chars().nth(SHOWN) {
        Some(_) => format!("{value:.SHOWN$}…{:08x}", crc32fast::hash(value.as_bytes())),
        None => value.to_owned(),
    };
    if shown.contains([',', ')']) || shown.starts_with('\'') {
        format!("'{}'", shown.replace('\'', "''"))
    } else {
        shown
    }
}

/// Only Latin letters lose their accents: in other scripts the collations keep such letters apart.
pub fn without_accents(text: &str) -> String {
    let plain = |letter| {
        let mut base = None;
        unicode_normalization::char::decompose_canonical(letter, |part| base = base.or(Some(part)));
        base.filter(char::is_ascii_alphabetic).unwrap_or(letter)
    };
    text.chars().map(plain).collect()
}

/// Replaces each letter that `spellings` lists. That is the sorted list in the interface's record `ignored`.
pub fn respelled(text: &str, spellings: &[(char, String)]) -> String {
    let mut respelled = String::with_capacity(text.len());
    for letter in text.chars() {
        let listed = if letter > '\u{ffff}' { char::MAX } else { letter };
        match spellings.binary_search_by_key(&listed, |(letter, _)| *letter) {
            Ok(place) => respelled.push_str(&spellings[place].1),
            Err(_) => respelled.push(letter),
        }
    }
    respelled
}
