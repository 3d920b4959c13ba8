//! DynamoDB writes: single items, transactions, batches and counters.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};
use aws_sdk_dynamodb::operation::put_item::PutItemError;
use aws_sdk_dynamodb::operation::transact_write_items::TransactWriteItemsError;
use aws_sdk_dynamodb::operation::update_item::UpdateItemError;
use aws_sdk_dynamodb::operation::update_item::builders::UpdateItemFluentBuilder;
use aws_sdk_dynamodb::types::ReturnValuesOnConditionCheckFailure::AllOld;
use aws_sdk_dynamodb::types::{
    CancellationReason, ConditionCheck, Delete, Put, PutRequest, ReturnValue, TransactWriteItem, WriteRequest,
};
use backon::BackoffBuilder;
use beckon_engine::ports::{CounterResult, CounterUpdate, Item, Key, StoreError, Write, WriteCondition};

use super::DynamoStore;
use super::item::{self, Attributes, EXPIRES, PARTITION_KEY, TOTAL, VERSION};
use super::retry::{BACKOFF, WriteError, WriteFailure, classify_write_error, retry_write};
use crate::sdk::map_sdk_error;

#[derive(Default)]
struct ConditionExpression {
    expression: Option<String>,
    values: Option<Attributes>,
}

impl From<WriteCondition> for ConditionExpression {
    fn from(condition: WriteCondition) -> Self {
        match condition {
            WriteCondition::Unconditional => Self::default(),
            WriteCondition::Absent => {
                Self { expression: Some(format!("attribute_not_exists({PARTITION_KEY})")), values: None }
            }
            WriteCondition::Version(version) => Self {
                expression: Some(format!("{VERSION} = :v")),
                values: Some([(":v".to_owned(), item::encode_number(version))].into()),
            },
        }
    }
}

fn classify_cancellation(reasons: &[CancellationReason]) -> WriteFailure {
    let has_code = |codes: &[&str]| reasons.iter().filter_map(|reason| reason.code()).any(|code| codes.contains(&code));
    if has_code(&["ConditionalCheckFailed", "TransactionConflict"]) {
        // If an earlier attempt had been applied, the client request token would have made this one succeed.
        WriteFailure::DefiniteConflict
    } else if has_code(&["ThrottlingError", "ProvisionedThroughputExceeded"]) {
        WriteFailure::Throttled
    } else {
        WriteFailure::Fatal
    }
}

fn get_total(attributes: Option<&Attributes>) -> Option<i64> {
    item::get_integer(attributes?, TOTAL)
}

impl DynamoStore {
    pub(super) async fn put_item(&self, item: &Item, condition: WriteCondition) -> Result<(), StoreError> {
        let ConditionExpression { expression, values } = condition.into();
        let request = self
            .non_retrying_client
            .put_item()
            .table_name(&self.table)
            .set_item(Some(item::encode_item(item)?))
            .set_condition_expression(expression)
            .set_expression_attribute_values(values)
            .return_values_on_condition_check_failure(AllOld);
        retry_write(|| async {
            let Err(error) = request.clone().send().await else { return Ok(()) };
            // Versions are random, so a stored item with this version is the result of an earlier attempt.
            if let Some(PutItemError::ConditionalCheckFailedException(failure)) = error.as_service_error()
                && failure.item().and_then(|stored| item::get_integer(stored, VERSION)) == Some(item.version)
            {
                return Ok(());
            }
            Err(WriteError { failure: classify_write_error(&error), cause: map_sdk_error("PutItem")(error) })
        })
        .await
    }

    pub(super) async fn delete_item(&self, key: &Key) -> Result<()> {
        let request = self.client.delete_item().table_name(&self.table).set_key(Some(item::encode_key(key)));
        request.send().await.map(drop).map_err(map_sdk_error("DeleteItem"))
    }

    /// All attempts share one client request token, so DynamoDB reports success for a retry of an applied attempt.
    pub(super) async fn write_transaction(&self, writes: &[Write]) -> Result<(), StoreError> {
        let actions = writes
            .iter()
            .filter_map(|write| self.build_transaction_item(write).transpose())
            .collect::<Result<Vec<_>>>()?;
        if actions.is_empty() {
            return Ok(());
        }
        let request = self.non_retrying_client.transact_write_items().set_transact_items(Some(actions));
        let request = request.client_request_token(format!("{:032x}", fastrand::u128(..)));
        retry_write(|| async {
            let Err(error) = request.clone().send().await else { return Ok(()) };
            let failure = match error.as_service_error() {
                Some(TransactWriteItemsError::TransactionCanceledException(cancellation)) => {
                    classify_cancellation(cancellation.cancellation_reasons())
                }
                _ => classify_write_error(&error),
            };
            Err(WriteError { failure, cause: map_sdk_error("TransactWriteItems")(error) })
        })
        .await
    }

    fn build_transaction_item(&self, write: &Write) -> Result<Option<TransactWriteItem>> {
        let ConditionExpression { expression, values } = write.condition().into();
        let action = TransactWriteItem::builder();
        macro_rules! conditional {
            ($builder:expr) => {
                $builder
                    .table_name(&self.table)
                    .set_condition_expression(expression)
                    .set_expression_attribute_values(values)
                    .build()?
            };
        }
        let action = match write {
            Write::Put(item, _) => action.put(conditional!(Put::builder().set_item(Some(item::encode_item(item)?)))),
            Write::Delete(key, _) => {
                action.delete(conditional!(Delete::builder().set_key(Some(item::encode_key(key)))))
            }
            Write::Check(_, WriteCondition::Unconditional) => return Ok(None),
            Write::Check(key, _) => {
                action.condition_check(conditional!(ConditionCheck::builder().set_key(Some(item::encode_key(key)))))
            }
        };
        Ok(Some(action.build()))
    }

    pub(super) async fn put_batch(&self, items: &[Item]) -> Result<()> {
        let put = |item| {
            let put = PutRequest::builder().set_item(Some(item::encode_item(item)?)).build()?;
            Ok(WriteRequest::builder().put_request(put).build())
        };
        let mut pending_requests = items.iter().map(put).collect::<Result<Vec<_>>>()?;
        let mut delays = BACKOFF.build();
        loop {
            let output = self.client.batch_write_item().request_items(&self.table, pending_requests).send().await;
            let unprocessed = output.map_err(map_sdk_error("BatchWriteItem"))?.unprocessed_items;
            pending_requests = unprocessed.into_iter().flat_map(HashMap::into_values).flatten().collect();
            if pending_requests.is_empty() {
                return Ok(());
            }
            let Some(delay) = delays.next() else {
                bail!("BatchWriteItem: {} items are still unprocessed after all retries", pending_requests.len())
            };
            tokio::time::sleep(delay).await;
        }
    }

    pub(super) async fn add_to_counter(&self, update: &CounterUpdate) -> Result<CounterResult, StoreError> {
        let request = self.build_counter_request(update);
        retry_write(|| async {
            let error = match request.clone().send().await {
                Ok(output) => {
                    let total = get_total(output.attributes()).context("UpdateItem: the response has no counter total");
                    let total = total.map_err(|cause| WriteError { failure: WriteFailure::Fatal, cause })?;
                    return Ok(CounterResult::Applied(total));
                }
                Err(error) => error,
            };
            if let Some(UpdateItemError::ConditionalCheckFailedException(failure)) = error.as_service_error() {
                return Ok(CounterResult::Rejected(get_total(failure.item()).unwrap_or(0)));
            }
            // An addition that may have been applied is never retried.
            let is_throttled = classify_write_error(&error) == WriteFailure::Throttled;
            let failure = if is_throttled { WriteFailure::Throttled } else { WriteFailure::Fatal };
            Err(WriteError { failure, cause: map_sdk_error("UpdateItem")(error) })
        })
        .await
    }

    fn build_counter_request(&self, update: &CounterUpdate) -> UpdateItemFluentBuilder {
        let request = self
            .non_retrying_client
            .update_item()
            .table_name(&self.table)
            .set_key(Some(item::encode_key(&update.key)))
            .expression_attribute_values(":amount", item::encode_number(update.amount))
            .return_values(ReturnValue::UpdatedNew)
            .return_values_on_condition_check_failure(AllOld);
        let request = match update.expires_at {
            Some(time) => request
                .update_expression(format!("ADD {TOTAL} :amount SET #expires = :expires"))
                .expression_attribute_names("#expires", EXPIRES)
                .expression_attribute_values(":expires", item::encode_expiry(time)),
            None => request.update_expression(format!("ADD {TOTAL} :amount")),
        };
        let Some(max_value) = update.max_value else { return request };
        let max_previous_total = max_value - update.amount;
        // A counter that does not exist yet has a total of 0.
        let if_absent =
            if max_previous_total >= 0 { format!("attribute_not_exists({TOTAL}) OR ") } else { String::new() };
        request
            .condition_expression(format!("{if_absent}{TOTAL} <= :max"))
            .expression_attribute_values(":max", item::encode_number(max_previous_total))
    }
}
