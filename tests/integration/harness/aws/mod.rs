//! Fake AWS services on a loopback port, for the real SDK: `dynoxide` for DynamoDB, and stateful fakes of SQS, S3, KMS,
//! EventBridge and SES.
//!
//! The table schema and each role's actions, partitions and key purposes come from `template.yaml`, so a test fails if
//! a function makes a call that its role does not allow. Resource ARNs are checked only on the deployed stack.

pub mod dynamodb;
mod emulator;
pub mod iam;
mod sqs;

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use aws_sdk_dynamodb::config::{Credentials, Region};
use axum::Router;
use axum::body::Bytes;
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use beckon_aws::{QueueUrls, Stack};
use beckon_engine::lock;
use beckon_engine::ports::{Clock, Ports, Queue};
use beckon_tests::LoopbackServer;
use serde_json::{Value, json};

pub static TEMPLATE: LazyLock<Value> =
    LazyLock::new(|| serde_saphyr::from_str(include_str!("../../../../template.yaml")).unwrap());

/// The role of the test itself, which is allowed every action.
pub const ROOT_ROLE: &str = "Root";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AwsFault {
    Throttled,
    /// A concurrent transaction is writing one of the items.
    Conflict,
    /// The call is applied, and the response is a 500.
    ResponseLost,
    /// Only part of a batch is applied, and the response is a 200.
    PartialBatch,
}

pub struct FakeAwsState {
    pub table: dynoxide::Database,
    queues: sqs::FakeSqs,
    pub objects: HashMap<String, Bytes>,
    pub bus_events: Vec<Value>,
    pub sent_emails: Vec<String>,
    data_keys: Vec<(Value, [u8; 32])>,
    /// Each fault is injected once, into the next call with that name.
    pub faults: VecDeque<(&'static str, AwsFault)>,
    /// The calls that IAM policies denied.
    pub denied_calls: Vec<String>,
    /// When set, records the role, name and input of each call.
    pub calls: Option<Vec<(String, String, Value)>>,
}

type AwsResult = Result<Value, (u16, Value)>;

fn build_error(status: u16, kind: &str) -> AwsResult {
    Err((status, json!({"__type": kind, "message": kind})))
}

pub struct FakeAws {
    state: Arc<Mutex<FakeAwsState>>,
    listener: LoopbackServer,
    clock: Arc<dyn Clock>,
}

impl FakeAws {
    pub async fn start(clock: Arc<dyn Clock>) -> Self {
        let state = Arc::new(Mutex::new(FakeAwsState {
            table: dynamodb::create_table(),
            queues: sqs::FakeSqs::new(clock.clone()),
            objects: HashMap::new(),
            bus_events: Vec::new(),
            sent_emails: Vec::new(),
            data_keys: Vec::new(),
            faults: VecDeque::new(),
            denied_calls: Vec::new(),
            calls: None,
        }));
        let handler_state = state.clone();
        let serve = async move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
            lock(&handler_state).handle_request(&method, &uri, &headers, body)
        };
        let listener = LoopbackServer::start(Router::new().fallback(serve).layer(DefaultBodyLimit::disable())).await;
        emulator::clear_data().await;
        Self { state, listener, clock }
    }

    pub fn state(&self) -> MutexGuard<'_, FakeAwsState> {
        lock(&self.state)
    }

    /// Returns the AWS adapters for `role`. The region and keys are explicit, so the SDK does not search for them.
    pub async fn get_ports(&self, role: &str) -> Ports {
        let sdk =
            beckon_aws::create_sdk_config_loader().endpoint_url(&self.listener.url).region(Region::new("us-east-1"));
        let sdk = sdk.credentials_provider(Credentials::new(role, "dummy", None, None, "tests")).load().await;
        let urls = |&queue: &Queue| QueueUrls {
            queue,
            main_url: format!("{queue}"),
            dead_letter_url: format!("{queue}-dead"),
        };
        let (table, bucket, key) = (dynamodb::TABLE.to_owned(), "bucket".to_owned(), "key".to_owned());
        let stack = Stack { table, bucket, key, bus: "bus".to_owned(), queues: Queue::ALL.iter().map(urls).collect() };
        emulator::override_ports(stack.create_ports(&sdk, self.clock.clone()), role).await
    }
}

impl FakeAwsState {
    fn handle_request(&mut self, method: &Method, uri: &Uri, headers: &HeaderMap, body: Bytes) -> Response {
        let header = |name| headers.get(name).map_or("", |value| value.to_str().unwrap());
        let scope: Vec<_> = header("authorization").split_once("Credential=").unwrap().1.split('/').collect();
        let (role, service) = (scope[0], scope[3]);
        let (call, input) = match header("x-amz-target").rsplit_once('.') {
            Some((_, call)) => (call, serde_json::from_slice(&body).unwrap()),
            None if service == "ses" => ("SendEmail", Value::Null),
            None if uri.query().is_some_and(|query| query.contains("list-type")) => ("ListBucket", Value::Null),
            None if method == Method::DELETE => ("DeleteObject", Value::Null),
            None => (if method == Method::PUT { "PutObject" } else { "GetObject" }, Value::Null),
        };
        if let Err(denial) = iam::authorize_call(role, service, call, &input) {
            self.denied_calls.push(denial);
            return StatusCode::FORBIDDEN.into_response();
        }
        if let Some(calls) = &mut self.calls {
            calls.push((role.to_owned(), call.to_owned(), input.clone()));
        }
        let fault = self.faults.iter().position(|(name, _)| *name == call).and_then(|index| self.faults.remove(index));
        let fault = fault.map(|(_, fault)| fault);
        let outcome = match (service, fault) {
            ("s3", _) => return self.handle_s3_call(call, uri, body),
            (_, Some(AwsFault::Throttled)) => build_error(400, "ThrottlingException"),
            ("dynamodb", _) => dynamodb::handle_call(&self.table, call, input, fault),
            ("sqs", _) => self.queues.handle_call(call, &input),
            ("kms", _) => self.handle_kms_call(call, &input),
            ("events", Some(AwsFault::PartialBatch)) => {
                Ok(json!({"FailedEntryCount": 1, "Entries": [{"ErrorCode": "InternalFailure"}]}))
            }
            ("events", _) => {
                self.bus_events.extend(input["Entries"].as_array().unwrap().clone());
                Ok(json!({"FailedEntryCount": 0, "Entries": [{"EventId": "1"}]}))
            }
            ("ses", _) => {
                self.sent_emails.push(String::from_utf8_lossy(&body).into_owned());
                Ok(json!({"MessageId": "1"}))
            }
            _ => panic!("there is no fake for {service}"),
        };
        let outcome =
            if fault == Some(AwsFault::ResponseLost) { build_error(500, "InternalServerError") } else { outcome };
        let (status, body) = outcome.map_or_else(|failure| failure, |body| (200, body));
        (StatusCode::from_u16(status).unwrap(), body.to_string()).into_response()
    }

    fn handle_s3_call(&mut self, call: &str, uri: &Uri, body: Bytes) -> Response {
        let name = uri.path().trim_start_matches("/bucket/");
        match call {
            "PutObject" => {
                self.objects.insert(name.to_owned(), body);
                StatusCode::OK.into_response()
            }
            "DeleteObject" => {
                self.objects.remove(name);
                StatusCode::NO_CONTENT.into_response()
            }
            "ListBucket" => {
                let query = axum::extract::Query::<HashMap<String, String>>::try_from_uri(uri).unwrap();
                let names = self.objects.keys().filter(|name| name.starts_with(&query["prefix"]));
                let listed: String = names.map(|name| format!("<Contents><Key>{name}</Key></Contents>")).collect();
                format!("<ListBucketResult>{listed}</ListBucketResult>").into_response()
            }
            _ => {
                let missing = (StatusCode::NOT_FOUND, "<Error><Code>NoSuchKey</Code></Error>");
                self.objects.get(name).cloned().ok_or(missing).into_response()
            }
        }
    }

    fn handle_kms_call(&mut self, call: &str, input: &Value) -> AwsResult {
        let context = &input["EncryptionContext"];
        let index = if call == "GenerateDataKey" {
            self.data_keys.push((context.clone(), beckon_engine::random_bytes()));
            self.data_keys.len() - 1
        } else {
            usize::from(BASE64_STANDARD.decode(input["CiphertextBlob"].as_str().unwrap()).unwrap()[0])
        };
        let (stored_context, key) = &self.data_keys[index];
        if stored_context != context {
            return build_error(400, "InvalidCiphertextException");
        }
        Ok(json!({"Plaintext": BASE64_STANDARD.encode(key), "CiphertextBlob": BASE64_STANDARD.encode([index as u8])}))
    }
}
