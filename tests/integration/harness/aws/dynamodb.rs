//! DynamoDB calls on `dynoxide`, with the table schema of `template.yaml` and injected faults.

use dynoxide::Database;
use serde_json::{Value, json};

use super::{AwsFault, AwsResult, TEMPLATE, build_error};

pub const TABLE: &str = "beckon";

pub fn create_table() -> Database {
    let properties = &TEMPLATE["Resources"]["Table"]["Properties"];
    let fields = ["AttributeDefinitions", "KeySchema", "GlobalSecondaryIndexes", "BillingMode"];
    let mut table: Value = fields.into_iter().map(|field| (field, properties[field].clone())).collect();
    table["TableName"] = TABLE.into();
    let database = Database::memory().unwrap();
    database.create_table(serde_json::from_value(table).unwrap()).unwrap();
    database
}

pub fn handle_call(database: &Database, call: &str, mut input: Value, fault: Option<AwsFault>) -> AwsResult {
    macro_rules! run {
        ($method:ident) => {
            match database.$method(serde_json::from_value(input).unwrap()) {
                Ok(output) => Ok(serde_json::to_value(output).unwrap()),
                Err(failure) => Err((failure.status_code(), serde_json::from_str(&failure.to_json()).unwrap())),
            }
        };
    }
    let mut unprocessed = json!({});
    match (call, fault) {
        ("TransactWriteItems", Some(AwsFault::Conflict)) => {
            let reasons = [json!({"Code": "TransactionConflict"}), json!({"Code": "None"})];
            return Err((400, json!({"__type": "TransactionCanceledException", "CancellationReasons": reasons})));
        }
        (_, Some(AwsFault::Conflict)) => return build_error(400, "TransactionConflictException"),
        ("BatchGetItem", Some(AwsFault::PartialBatch)) => {
            unprocessed["UnprocessedKeys"][TABLE]["Keys"] =
                split_off_second_half(&mut input["RequestItems"][TABLE]["Keys"]);
        }
        ("BatchWriteItem", Some(AwsFault::PartialBatch)) => {
            unprocessed["UnprocessedItems"][TABLE] = split_off_second_half(&mut input["RequestItems"][TABLE]);
        }
        _ => {}
    }
    let output: AwsResult = match call {
        "GetItem" => run!(get_item),
        "BatchGetItem" => run!(batch_get_item),
        "Query" => run!(query),
        "Scan" => run!(scan),
        "PutItem" => run!(put_item),
        "UpdateItem" => run!(update_item),
        "DeleteItem" => run!(delete_item),
        "BatchWriteItem" => run!(batch_write_item),
        "TransactWriteItems" => run!(transact_write_items),
        _ => panic!("the adapter is not meant to call {call}"),
    };
    let mut output = output?;
    output.as_object_mut().unwrap().append(unprocessed.as_object_mut().unwrap());
    Ok(output)
}

fn split_off_second_half(list: &mut Value) -> Value {
    let list = list.as_array_mut().unwrap();
    list.split_off(list.len().div_ceil(2)).into()
}
