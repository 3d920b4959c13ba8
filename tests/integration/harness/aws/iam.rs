//! Evaluates the IAM policies of `template.yaml` for a call.

use serde_json::Value;

use super::dynamodb::TABLE;
use super::{ROOT_ROLE, TEMPLATE};

pub fn authorize_call(role: &str, service: &str, call: &str, input: &Value) -> Result<(), String> {
    if role == ROOT_ROLE {
        return Ok(());
    }
    let policy = &TEMPLATE["Resources"][format!("{role}Role")]["Properties"]["Policies"][0]["PolicyDocument"];
    for (action, partition) in list_required_actions(call, input) {
        let action = format!("{service}:{action}");
        let applies = |statement: &&Value| {
            let on_index =
                statement["Resource"].as_str().and_then(|arn| arn.split_once("/index/")).map(|(_, index)| index);
            let keys = statement["Condition"]["ForAllValues:StringLike"]["dynamodb:LeadingKeys"].as_array();
            let purpose = &statement["Condition"]["StringEquals"]["kms:EncryptionContext:purpose"];
            statement["Action"].as_array().unwrap().contains(&action.as_str().into())
                && on_index.is_some() == input["IndexName"].is_string()
                && on_index.is_none_or(|index| matches_pattern(index, input["IndexName"].as_str().unwrap()))
                && keys
                    .is_none_or(|keys| keys.iter().any(|pattern| matches_pattern(pattern.as_str().unwrap(), partition)))
                && (purpose.is_null() || *purpose == input["EncryptionContext"]["purpose"])
        };
        let effects: Vec<_> =
            iter_array(&policy["Statement"]).filter(applies).map(|statement| &statement["Effect"]).collect();
        if effects.is_empty() || effects.iter().any(|effect| *effect == "Deny") {
            return Err(format!("{role} may not {action} {partition}"));
        }
    }
    Ok(())
}

/// Returns the IAM actions that a call requires, each with the partition that it accesses.
fn list_required_actions<'a>(call: &'a str, input: &'a Value) -> Vec<(&'a str, &'a str)> {
    let partition = |operation: &'a Value| {
        operation["Item"]["pk"]["S"].as_str().or(operation["Key"]["pk"]["S"].as_str()).unwrap_or_default()
    };
    let batch = &input["RequestItems"][TABLE];
    match call {
        "TransactWriteItems" => {
            let actions = iter_array(&input["TransactItems"]).flat_map(|action| action.as_object().unwrap());
            let name = |kind: &str| {
                ["PutItem", "DeleteItem", "ConditionCheckItem"].into_iter().find(|name| name.starts_with(kind))
            };
            actions.map(|(kind, action)| (name(kind).unwrap(), partition(action))).collect()
        }
        "BatchGetItem" => iter_array(&batch["Keys"]).map(|key| (call, key["pk"]["S"].as_str().unwrap())).collect(),
        "BatchWriteItem" => iter_array(batch).map(|write| (call, partition(&write["PutRequest"]))).collect(),
        "Query" => vec![(call, input["ExpressionAttributeValues"][":part"]["S"].as_str().unwrap())],
        _ => vec![(call, partition(input))],
    }
}

fn iter_array(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().unwrap().iter()
}

fn matches_pattern(pattern: &str, text: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == text, |prefix| text.starts_with(prefix))
}
