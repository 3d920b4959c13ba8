//! `beckon queues`: the depth of each queue.

use anyhow::Result;
use beckon_api_types::queues::{QueueDepth, QueueName};

use crate::api_context::ApiContext;
use crate::output::table::{Column, render_table};

const COLUMNS: &[Column<(QueueName, QueueDepth)>] = &[
    Column::text("QUEUE", |(name, _)| name.to_string()),
    Column::text("PENDING", |(_, depth)| depth.pending.to_string()),
    Column::text("DEAD", |(_, depth)| depth.dead.to_string()),
];

pub async fn run(api: &ApiContext) -> Result<()> {
    api.send_and_print(api.client.get_queue_depths(), |depths| {
        let mut rows = Vec::from_iter(depths.clone());
        rows.sort_by_key(|(name, _)| name.to_string());
        render_table(COLUMNS, &rows)
    })
    .await
}
