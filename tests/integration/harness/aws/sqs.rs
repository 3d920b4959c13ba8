//! Standard queues with SQS's limits, visibility and redrive, on the test's clock.

use std::sync::Arc;
use std::time::Duration;

use beckon_domain::Time;
use beckon_engine::ports::Clock;
use serde_json::{Value, json};

use super::{AwsResult, TEMPLATE, build_error};

struct Message {
    id: usize,
    queue: String,
    body: String,
    visible_at: Time,
    receive_count: u64,
}

pub struct FakeSqs {
    clock: Arc<dyn Clock>,
    messages: Vec<Message>,
    sent_count: usize,
}

impl FakeSqs {
    pub fn new(clock: Arc<dyn Clock>) -> Self {
        Self { clock, messages: Vec::new(), sent_count: 0 }
    }

    pub fn handle_call(&mut self, call: &str, input: &Value) -> AwsResult {
        let queue = input["QueueUrl"].as_str().unwrap();
        match call {
            "SendMessage" => self.send(queue, input),
            "ReceiveMessage" => {
                Ok(json!({"Messages": self.receive(queue, input["MaxNumberOfMessages"].as_u64().unwrap())}))
            }
            "DeleteMessage" => {
                self.messages.retain(|message| input["ReceiptHandle"] != message.id.to_string().as_str());
                Ok(json!({}))
            }
            "GetQueueAttributes" => {
                let messages = self.messages.iter().filter(|message| message.queue == queue);
                let (visible, in_flight): (Vec<_>, Vec<_>) =
                    messages.partition(|message| message.visible_at <= self.clock.now());
                Ok(json!({"Attributes": {
                    "ApproximateNumberOfMessages": visible.len().to_string(),
                    "ApproximateNumberOfMessagesNotVisible": in_flight.len().to_string(),
                }}))
            }
            _ => panic!("the adapter is not meant to call {call}"),
        }
    }

    fn send(&mut self, queue: &str, input: &Value) -> AwsResult {
        let (body, delay) = (input["MessageBody"].as_str().unwrap(), input["DelaySeconds"].as_u64().unwrap_or(0));
        if delay > 900 || body.len() > 1024 * 1024 || body.contains(['\u{fffe}', '\u{ffff}', '\0']) {
            return build_error(400, "InvalidParameterValue");
        }
        self.sent_count += 1;
        let visible_at = self.clock.now() + Duration::from_secs(delay);
        self.messages.push(Message {
            id: self.sent_count,
            queue: queue.into(),
            body: body.into(),
            visible_at,
            receive_count: 0,
        });
        Ok(json!({}))
    }

    fn receive(&mut self, queue: &str, max_count: u64) -> Vec<Value> {
        assert!((1..=10).contains(&max_count));
        let properties = &TEMPLATE["Resources"]
            [format!("{}{}Queue", queue[..1].to_uppercase(), queue[1..].trim_end_matches("-dead"))]["Properties"];
        let (now, mut batch) = (self.clock.now(), Vec::new());
        for message in self.messages.iter_mut().filter(|message| message.queue == queue && message.visible_at <= now) {
            if !queue.ends_with("-dead") && message.receive_count == properties["RedrivePolicy"]["maxReceiveCount"] {
                message.queue += "-dead";
            } else if (batch.len() as u64) < max_count {
                message.receive_count += 1;
                message.visible_at = now + Duration::from_secs(properties["VisibilityTimeout"].as_u64().unwrap());
                batch.push(json!({"ReceiptHandle": message.id.to_string(), "Body": message.body}));
            }
        }
        batch
    }
}
