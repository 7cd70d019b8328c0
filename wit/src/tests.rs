use proptest::prelude::*;

use crate::*;

const PRICE: CellType = CellType::Decimal { precision: 38, scale: 2 };

fn column_of(cell_type: CellType, texts: &[Option<&str>]) -> RowsReader {
    let mut builder = RowsBuilder::new([cell_type]);
    for text in texts {
        match text {
            Some(text) => builder.add_row()[0].push_text(text).unwrap(),
            None => builder.add_row()[0].push_null(),
        }
    }
    RowsReader::decode(builder.finish().unwrap(), &[cell_type]).unwrap()
}

#[test]
fn canonical_text_has_the_known_values() {
    for (cell_type, text, value) in [
        (CellType::Date, "1970-01-01", Value::Date(0)),
        (CellType::Date, "2000-02-29", Value::Date(11_016)),
        (CellType::Date, "0001-12-31 BC", Value::Date(-719_163)),
        (CellType::Date, "4714-11-24 BC", Value::Date(-2_440_588)),
        (CellType::Time, "23:59:59.000001", Value::Time(86_399_000_001)),
        (CellType::Timestamp, "1969-12-31 23:59:59.500000", Value::Timestamp(-500_000)),
        (CellType::TimestampUtc, "2001-09-09 01:46:40+00", Value::TimestampUtc(1_000_000_000_000_000)),
        (PRICE, "-0.01", Value::Decimal { units: -1, scale: 2 }),
        (CellType::Float64, "-Infinity", Value::Float64(f64::NEG_INFINITY)),
    ] {
        assert_eq!(Value::parse(cell_type, text), value);
        assert_eq!(value.to_string(), text);
    }
}

#[test]
fn a_value_that_its_type_cannot_hold_stays_text_and_spoils_no_neighbour() {
    for (cell_type, fitting, odd) in [
        (PRICE, "1.50", "NaN"),
        (PRICE, "1.50", "0.001"),
        (CellType::Date, "0044-03-15 BC", "infinity"),
        (CellType::Date, "2021-05-31", "2021-06-00"),
        (CellType::Time, "00:00:00", "24:00:00"),
        (CellType::Timestamp, "2020-01-01 00:00:00", "294276-12-31 23:59:59.999999"),
        (CellType::Int16, "7", "70000"),
    ] {
        let rows = column_of(cell_type, &[Some(fitting), None, Some(odd), Some(fitting)]);
        let typed = Value::parse(cell_type, fitting);
        assert!(!matches!(typed, Value::Text(_)));
        assert_eq!([0, 1, 2, 3].map(|row| rows.get(row, 0)), [typed, Value::Null, Value::Text(odd), typed]);
    }
}

#[test]
fn null_absent_and_a_value_stay_three_things_when_earlier_changes_are_dropped() {
    let types = [CellType::Text; 3];
    let mut builder = ChangesBuilder::new(&types);
    for number in [0, 4] {
        let cells = [Some(Value::Null), None, Some(Value::Text(["old", "new"][number / 4]))];
        let fill = |index: usize, column: &mut ColumnBuilder| {
            cells[index].map_or(Ok(false), |v| column.push(v).map(|()| true))
        };
        builder.add(Operation::Update, number as u32, fill).unwrap();
    }
    let (arrow, kept) = keep_changes(builder.finish().unwrap(), 1..u32::MAX).unwrap();
    let changes = Changes::decode(arrow, &types).unwrap();
    assert_eq!((kept, changes.operations()), (1, &[Operation::Update][..]));
    assert_eq!([0, 1, 2].map(|column| changes.get(0, column)), [Some(Value::Null), None, Some(Value::Text("new"))]);
}

#[test]
fn a_batch_of_other_types_is_refused() {
    let mut builder = RowsBuilder::new([CellType::Int32]);
    builder.add_row()[0].push(Value::Int(1)).unwrap();
    let arrow = builder.finish().unwrap();
    assert!(RowsReader::decode(arrow.clone(), &[CellType::Float32]).is_err());
    assert!(RowsReader::decode(arrow[..arrow.len() / 2].to_vec(), &[CellType::Int32]).is_err());
}

proptest! {
    #[test]
    fn every_value_survives_its_text_and_a_batch(n: i64, bits: u64, uuid: [u8; 16]) {
        let float = Some(f64::from_bits(bits)).filter(|float| !float.is_nan()).unwrap_or(-0.0);
        for (cell_type, value) in [
            (CellType::Date, Value::Date(n as i32)),
            (CellType::Time, Value::Time(n.rem_euclid(MICROS_PER_DAY))),
            (CellType::Timestamp, Value::Timestamp(n)),
            (CellType::TimestampUtc, Value::TimestampUtc(n)),
            (PRICE, Value::Decimal { units: i128::from(n) * i128::from(bits >> 2), scale: 2 }),
            (CellType::Float64, Value::Float64(float)),
            (CellType::UInt64, Value::UInt(bits)),
            (CellType::Boolean, Value::Boolean(n < 0)),
            (CellType::Uuid, Value::Uuid(uuid)),
            (CellType::Bytes, Value::Bytes(&uuid)),
        ] {
            let rows = column_of(cell_type, &[None, Some(&value.to_string())]);
            prop_assert_eq!(rows.get(1, 0), value);
        }
    }
}
