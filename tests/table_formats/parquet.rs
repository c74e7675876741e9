//! Parquet files as pandas and Spark write them.

use std::sync::Arc;

use parquet::data_type::{BoolType, ByteArrayType, DataType, DoubleType, FloatType, Int64Type};
use parquet::file::metadata::KeyValue;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use super::{MEMBERS, PAYS_BLOCKED, assert_accepted, create_directory, run_eval};
use crate::command::CommandRun;

/// Writes a file with one column. `range_index` has the fields of a pandas range index, in JSON.
fn write_parquet<T: DataType>(column: &str, values: &[T::T], range_index: Option<&str>) -> Vec<u8> {
    let schema = parse_message_type(&format!("message t {{ required {column}; }}")).unwrap();
    let mut writer = SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<T>().write_batch(values, None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    if let Some(fields) = range_index {
        let metadata = format!(r#"{{"index_columns": [{{"kind": "range", {fields}}}]}}"#);
        writer.append_key_value_metadata(KeyValue::new("pandas".into(), metadata));
    }
    writer.into_inner().unwrap()
}

fn run_join<T: DataType>(csv_id: &str, column: &str, value: T::T) -> CommandRun {
    let pays = format!("payer,payee\n1,{csv_id}\n").into_bytes();
    run_eval(
        PAYS_BLOCKED,
        &[("Pays.csv", pays), ("Blocked.parquet", write_parquet::<T>(column, &[value], None))],
    )
}

#[test]
fn an_id_is_the_same_in_csv_and_parquet() {
    for text in ["7.0", " a ", "1e+05", "2024-01-05T10:00:00Z"] {
        assert_accepted(run_join::<ByteArrayType>(text, "binary id (UTF8)", text.into()), "1");
    }
    assert_accepted(run_join::<FloatType>("0.1", "float id", 0.1), "1");
    for (unit, count) in [("MILLIS", 1_500), ("MICROS", 1_500_000), ("NANOS", 1_500_000_000)] {
        let column = format!("int64 id (TIMESTAMP({unit}, true))");
        assert_accepted(run_join::<Int64Type>("1970-01-01 00:00:01.5", &column, count), "1");
    }
    run_join::<BoolType>("True", "boolean id", true).assert_input_error("could be one id or two");
    run_join::<ByteArrayType>("nan", "binary id (UTF8)", "nan".into())
        .assert_input_error("row 1: the string `nan`");
}

#[test]
fn float_id_beyond_the_exact_integer_range_is_rejected() {
    assert_accepted(run_join::<FloatType>("16777215", "float id", 16_777_215.0), "1");
    run_join::<FloatType>("16777217", "float id", 16_777_216.0).assert_input_error("row 1: the id");
    run_join::<DoubleType>("2", "double id", 1.2e18).assert_input_error("may have lost digits");
}

#[test]
fn a_range_index_is_a_column_and_booleans_are_flags_or_numbers() {
    let write_booleans = |name: &str, stop: u32| {
        let index = format!(r#""name": "id", "start": 10, "stop": {stop}, "step": 2"#);
        write_parquet::<BoolType>(&format!("boolean {name}"), &[true, false, true], Some(&index))
    };
    assert_accepted(run_eval(MEMBERS, &[("P.parquet", write_booleans("P", 16))]), "10 14");
    let feature = "feature f(id) in [0, 1] accept(x) = f(x) == 1";
    assert_accepted(run_eval(feature, &[("f.snappy.parquet", write_booleans("value", 16))]), "10 14");
    run_eval(feature, &[("f.parquet", write_booleans("value", 100))])
        .assert_input_error("has no column `id`");
}

#[test]
fn partitioned_parts_make_a_table_and_a_labels_file() {
    let write_ids = |name: &str, ids: &[i64]| write_parquet::<Int64Type>(&format!("int64 {name}"), ids, None);
    let directory = create_directory(
        MEMBERS,
        &[
            ("P.parquet/P=false/part-0.snappy.parquet", write_ids("id", &[1])),
            ("P.parquet/P=true/part-0.snappy.parquet", write_ids("id", &[2, 3])),
            ("labels/label=0/part-0.parquet", write_ids("value", &[3])),
            ("labels/label=1/part-0.parquet", write_ids("value", &[1])),
        ],
    );
    assert_accepted(directory.run("eval m.dhn ."), "2 3");

    let mut workspace = dhncheck::Workspace::new();
    workspace.load(directory.path("m.dhn")).unwrap();
    let (data, _) = workspace.read_data(directory.path("")).unwrap();
    let (labels, _) = dhncheck::data::read_labels(&directory.path("labels"), &data).unwrap();
    let labels: Vec<_> =
        labels.iter().map(|label| (&data.names[label.value as usize], label.positive)).collect();
    assert_eq!(labels, [("3", false), ("1", true)]);
}
