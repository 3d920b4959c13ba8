//! Properties of `template.yaml` that the emulator does not check.

use beckon_domain::config::resources::ResourceKind;
use beckon_domain::providers::Provider;
use beckon_domain::util::time::{MINUTE, days};
use beckon_engine::ports::{BLOB_TTL, MAX_RECEIVE_COUNT, Queue};
use beckon_engine::{Partition, Retention, RuntimeOptions};
use serde_json::{Value, json};

use crate::harness::aws::TEMPLATE;
use crate::harness::aws::iam::authorize_call;

fn list_resources_of_type(kind: &str) -> impl Iterator<Item = (&String, &Value)> {
    let resources = TEMPLATE["Resources"].as_object().unwrap().iter();
    resources
        .filter(move |(_, resource)| resource["Type"] == kind)
        .map(|(name, resource)| (name, &resource["Properties"]))
}

#[test]
fn data_is_encrypted_recoverable_and_retained_after_stack_deletion() {
    for name in ["Table", "Bucket", "Key"] {
        let resource = &TEMPLATE["Resources"][name];
        assert_eq!([&resource["DeletionPolicy"], &resource["UpdateReplacePolicy"]], ["RetainExceptOnCreate", "Retain"]);
    }
    let table = &TEMPLATE["Resources"]["Table"]["Properties"];
    assert_eq!(
        [
            &table["SSESpecification"]["SSEEnabled"],
            &table["PointInTimeRecoverySpecification"]["PointInTimeRecoveryEnabled"]
        ],
        [true; 2]
    );
    let lifecycle = &TEMPLATE["Resources"]["Bucket"]["Properties"]["LifecycleConfiguration"]["Rules"][0];
    assert_eq!(lifecycle["ExpirationInDays"], BLOB_TTL.as_secs() / 86_400);
}

#[test]
fn each_consumer_reports_partial_failures_and_has_a_sufficient_visibility_timeout() {
    let consumers = list_resources_of_type("AWS::Serverless::Function")
        .filter(|(_, function)| function["Events"]["Queue"].is_object());
    let mut count = 0;
    for (_, function) in consumers {
        let mapping = &function["Events"]["Queue"]["Properties"];
        let queue = &TEMPLATE["Resources"][mapping["Queue"].as_str().unwrap().trim_end_matches(".Arn")]["Properties"];
        assert_eq!(mapping["FunctionResponseTypes"][0], "ReportBatchItemFailures");
        assert!(queue["VisibilityTimeout"].as_u64() >= function["Timeout"].as_u64().map(|timeout| 6 * timeout));
        assert_eq!(queue["RedrivePolicy"]["maxReceiveCount"], MAX_RECEIVE_COUNT);
        count += 1;
    }
    assert_eq!(count, Queue::ALL.len());
}

#[test]
fn gateway_may_invoke_each_routed_function() {
    for (name, integration) in list_resources_of_type("AWS::ApiGatewayV2::Integration") {
        let function = integration["IntegrationUri"].as_str().unwrap().trim_end_matches(".Arn");
        assert!(
            list_resources_of_type("AWS::Lambda::Permission")
                .any(|(_, permission)| permission["FunctionName"] == function),
            "{name}"
        );
    }
}

#[test]
fn actions_have_no_wildcards_and_wildcard_resources_are_justified() {
    let text = include_str!("../../../template.yaml").split_once("each for the reason given:").unwrap().1;
    let reasons = text.lines().skip(1).map_while(|line| line.strip_prefix("  #   ")?.split_whitespace().next());
    let reasons: Vec<_> = reasons.collect();
    for (name, role) in list_resources_of_type("AWS::IAM::Role") {
        for statement in role["Policies"][0]["PolicyDocument"]["Statement"].as_array().unwrap() {
            assert!(!statement["Action"].to_string().contains('*'), "{name}");
            for resource in statement["Resource"].to_string().split(',').filter(|resource| resource.contains('*')) {
                assert!(reasons.iter().any(|reason| resource.contains(reason)), "{name}: {resource}");
            }
        }
    }
}

#[test]
fn every_partition_in_a_role_exists() {
    let mut pattern_count = 0;
    for (name, role) in list_resources_of_type("AWS::IAM::Role") {
        for statement in role["Policies"][0]["PolicyDocument"]["Statement"].as_array().unwrap() {
            let patterns = &statement["Condition"]["ForAllValues:StringLike"]["dynamodb:LeadingKeys"];
            for pattern in patterns.as_array().into_iter().flatten().map(|pattern| pattern.as_str().unwrap()) {
                let first_segment = pattern.split('/').next().unwrap();
                assert!(first_segment.parse::<Partition>().is_ok(), "{name} names the unknown partition {pattern}");
                pattern_count += 1;
            }
        }
    }
    assert!(pattern_count > 0, "no role has a LeadingKeys condition");
}

#[test]
fn only_the_api_role_can_write_tokens_and_resources() {
    let resource_partitions = ResourceKind::ALL.iter().map(|&kind| Partition::from(kind));
    for partition in resource_partitions.chain([Partition::Token]) {
        let input = json!({"Key": {"pk": {"S": partition.as_str()}}});
        for (name, _) in list_resources_of_type("AWS::IAM::Role") {
            let role = name.trim_end_matches("Role");
            let is_allowed = |call| authorize_call(role, "dynamodb", call, &input).is_ok();
            let can_write = ["PutItem", "UpdateItem", "DeleteItem"].into_iter().any(is_allowed);
            assert_eq!(can_write, role == "Api", "{name} and the partition {partition}");
        }
    }
}

#[test]
fn every_partition_is_documented() {
    let manual = include_str!("../../../docs/architecture.md");
    let is_resource = |partition| ResourceKind::ALL.iter().any(|&kind| Partition::from(kind) == partition);
    for partition in Partition::ALL.iter().filter(|&&partition| !is_resource(partition)) {
        let is_documented =
            [format!("`{partition}`"), format!("`{partition}/")].iter().any(|text| manual.contains(text));
        assert!(is_documented, "docs/architecture.md does not list the partition {partition}");
    }
}

/// A new AWS account has a concurrency quota of ten, and cannot reserve any of it.
#[test]
fn default_consumer_concurrency_leaves_capacity_for_ingress_under_the_lowest_quota() {
    const LOWEST_QUOTA: u64 = 10;
    /// One execution each for a webhook, the admin API, the runner API and the tick.
    const OTHER_FUNCTION_CONCURRENCY: u64 = 4;
    let mut total_concurrency = 0;
    for (name, function) in list_resources_of_type("AWS::Serverless::Function") {
        assert!(
            function["ReservedConcurrentExecutions"].is_null() && function["ProvisionedConcurrencyConfig"].is_null(),
            "{name}"
        );
        let mapping = &function["Events"]["Queue"]["Properties"];
        if mapping.is_object() {
            let parameter = mapping["ScalingConfig"]["MaximumConcurrency"].as_str().expect(name);
            total_concurrency += TEMPLATE["Parameters"][parameter]["Default"].as_u64().unwrap();
        }
    }
    assert!(total_concurrency + OTHER_FUNCTION_CONCURRENCY <= LOWEST_QUOTA, "consumers use {total_concurrency}");
}

#[test]
fn every_parameter_has_a_default_and_is_documented() {
    for (name, parameter) in TEMPLATE["Parameters"].as_object().unwrap() {
        assert!(
            !parameter["Default"].is_null() && include_str!("../../../docs/aws.md").contains(&format!("`{name}`")),
            "{name}"
        );
    }
    let Retention { deliveries, work } = Retention::default();
    let defaults =
        ["DeliveryDays", "WorkDays"].map(|name| days(TEMPLATE["Parameters"][name]["Default"].as_u64().unwrap()));
    assert_eq!(defaults, [deliveries, work]);
}

#[test]
fn every_source_has_a_webhook_route() {
    for source in Provider::ALL.iter().filter_map(|provider| provider.source()) {
        let prefix = format!("POST /hooks/{source}/{{connection}}");
        let mut routes = list_resources_of_type("AWS::ApiGatewayV2::Route");
        let has_route = routes.any(|(_, route)| route["RouteKey"].as_str().unwrap().starts_with(&prefix));
        assert!(has_route, "template.yaml has no route `{prefix}`");
    }
}

#[test]
fn disabled_source_removes_its_routes() {
    let resources = TEMPLATE["Resources"].as_object().unwrap();
    for (name, route) in list_resources_of_type("AWS::ApiGatewayV2::Route") {
        let integration = route["Target"].as_str().unwrap().trim_start_matches("integrations/${").trim_end_matches('}');
        let function = integration.trim_end_matches("Integration");
        for other in [integration, function, &format!("{function}Permission")] {
            assert_eq!(resources[other]["Condition"], resources[name]["Condition"], "{other}");
        }
        assert_eq!(
            resources[name]["Condition"].is_string(),
            route["RouteKey"].to_string().contains("/hooks/"),
            "{name}"
        );
    }
}

#[test]
fn each_alarm_notifies_the_topic_and_names_its_runbook_entry() {
    let alarm_names: Vec<_> = list_resources_of_type("AWS::CloudWatch::Alarm").map(|(name, _)| name).collect();
    let queue_alarms = Queue::ALL.iter().map(|queue| format!("{queue:?}QueueAge"));
    let other_alarms = ["DeadLetters", "FailedReports", "Refusals", "MissingTick", "FailingTick"].map(String::from);
    for expected in queue_alarms.chain(other_alarms) {
        assert!(alarm_names.contains(&&format!("{expected}Alarm")), "there is no {expected}Alarm");
    }
    for (name, alarm) in list_resources_of_type("AWS::CloudWatch::Alarm") {
        let entry = alarm["AlarmDescription"].as_str().unwrap().split('"').nth(1).unwrap();
        assert!(include_str!("../../../docs/runbook.md").contains(&format!("\n## {entry}\n")), "{name}");
        assert_eq!(alarm["AlarmActions"][0], "Alarms");
        if alarm["Namespace"].to_string().contains("Beckon") {
            let filter = &TEMPLATE["Resources"][format!("{}Metric", alarm["MetricName"].as_str().unwrap())];
            assert_eq!(filter["Properties"]["MetricTransformations"][0]["MetricNamespace"], alarm["Namespace"]);
        }
    }
}

#[test]
fn dashboard_shows_every_custom_metric_and_queue() {
    let body = TEMPLATE["Resources"]["Board"]["Properties"]["DashboardBody"].as_str().unwrap();
    let dashboard: Value = serde_json::from_str(body).unwrap();
    let widgets = dashboard["widgets"].as_array().unwrap().iter();
    let metrics: Vec<_> = widgets.flat_map(|widget| widget["properties"]["metrics"].as_array().unwrap()).collect();
    for (name, filter) in list_resources_of_type("AWS::Logs::MetricFilter") {
        assert!(metrics.iter().any(|metric| metric[1] == filter["MetricTransformations"][0]["MetricName"]), "{name}");
    }
    for queue in Queue::ALL {
        assert!(metrics.iter().any(|metric| metric[3] == format!("${{{queue:?}Queue.QueueName}}")), "{queue}");
    }
}

#[test]
fn tick_rate_matches_the_engine_and_only_stack_rules_write_to_the_events_queue() {
    let tick = &TEMPLATE["Resources"]["Tick"]["Properties"];
    assert_eq!(
        (&tick["Events"]["EveryMinute"]["Properties"]["ScheduleExpression"], RuntimeOptions::AWS.tick_interval),
        (&"rate(1 minute)".into(), MINUTE)
    );
    assert!(tick["Timeout"].as_u64() < Some(60));
    let statement = &TEMPLATE["Resources"]["EventsQueuePolicy"]["Properties"]["PolicyDocument"]["Statement"][0];
    let allowed = statement["Condition"]["ArnEquals"]["aws:SourceArn"].to_string();
    assert!(
        list_resources_of_type("AWS::Events::Rule").all(|(name, _)| allowed.contains(&format!("\"{name}.Arn")))
            && !allowed.contains('*')
    );
}
