"""Deploys template.yaml to ministack with IAM enforced, and runs a command against the stack.

Usage: deployed.py TOOLS BINARIES COMMAND...

TOOLS contains the `sam` and `ministack` virtual environments, and BINARIES the built functions. COMMAND is the test
command, to which name filters are appended. It runs twice:

1. The `deployed` tests, with the stack's URL and first admin token in BECKON_TEST_URL and BECKON_TEST_TOKEN.
2. Tests that need a fake clock, with the stack's table, bucket, key and roles in BECKON_TEST_STACK.
   BECKON_STACK_TESTS sets their filters; `::aws::` selects all of them.
"""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import boto3
from botocore.exceptions import ClientError

TEMPLATE = Path(__file__).resolve().parent.parent / "template.yaml"
STACK = "beckon"
DEFAULT_STACK_TESTS = "storage::audit_and_erasure::aws:: api::secret_rotation::aws:: execution::reviews::aws:: on_aws"


def find_free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def isolate_aws_clients(endpoint: str, work_directory: Path) -> None:
    """Points every AWS client, in this process and its children, at the emulator `endpoint`."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    (work_directory / "metadata.json").write_text(
        json.dumps({"lastVersionCheck": time.time(), "telemetryEnabled": False})
    )
    os.environ.update(
        AWS_ACCESS_KEY_ID="test",
        AWS_SECRET_ACCESS_KEY="test",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_ENDPOINT_URL=endpoint,
        AWS_EC2_METADATA_DISABLED="true",
        SAM_CLI_TELEMETRY="0",
        __SAM_CLI_APP_DIR=str(work_directory),
    )


def is_reachable(url: str) -> bool:
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30):
            return True
    except OSError:
        return False


def wait_until_reachable(url: str) -> None:
    deadline = time.monotonic() + 45
    while not is_reachable(url):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{url} did not respond within 45 seconds")
        time.sleep(0.3)


def read_function_logs() -> list[str]:
    logs = boto3.client("logs")
    groups = [group["logGroupName"] for group in logs.describe_log_groups()["logGroups"]]
    return [event["message"] for group in groups for event in logs.filter_log_events(logGroupName=group)["events"]]


@contextmanager
def run_ministack(tools: Path, port: int, work_directory: Path) -> Iterator[None]:
    settings = {
        "AUTH": "true",
        "BIND_HOST": "127.0.0.1",
        "MINISTACK_HOST": "127.0.0.1",
        "GATEWAY_PORT": str(port),
        "SFTP_ENABLED": "0",
        "IOT_MTLS_ENABLED": "0",
        "TMPDIR": str(work_directory),
    }
    log = work_directory / "ministack.log"
    with log.open("w") as output:
        command = [tools / "ministack/bin/ministack"]
        server = subprocess.Popen(
            command, env=os.environ | settings, cwd=work_directory, stdout=output, stderr=output, start_new_session=True
        )
    try:
        wait_until_reachable(f"http://127.0.0.1:{port}/_ministack/health")
        yield
    except BaseException:
        log_lines = log.read_text().splitlines() + read_function_logs()
        warnings = [line for line in log_lines if re.search("WARN|ERROR", line)]
        print(*warnings[-25:], sep="\n", file=sys.stderr)
        raise
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def build_template(binaries: Path, work_directory: Path) -> Path:
    """Writes the template as `sam build` would, with each function's `CodeUri` pointing to its packaged binary."""

    @cache
    def package_binary(name: str) -> Path:
        archive = work_directory / f"{name}.zip"
        stripped = work_directory / "bootstrap"
        subprocess.run(["strip", "-o", stripped, binaries / name], check=True)
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as package:
            package.write(stripped, "bootstrap")
        return archive

    def package_function(match: re.Match[str]) -> str:
        return f"Properties:\n      CodeUri: {package_binary(match[1])}"

    built = work_directory / "template.yaml"
    function = r"Metadata: .*Binary: ([\w-]+)}}\n +Properties:\n +CodeUri: functions"
    # AWS authorizes ses:SendEmail against the sender's identity. The emulator only accepts the resource "*".
    template = re.sub(r"!Sub arn:\S+:ses:\S+", '"*"', TEMPLATE.read_text())
    # CloudFormation converts a parameter to a number where one is required. The emulator leaves it as a string.
    template = template.replace("MaximumConcurrency: !Ref Concurrency", "MaximumConcurrency: 2")
    built.write_text(re.sub(function, package_function, template))
    return built


def deploy_stack(sam: Path, template: Path, parameters: list[str]) -> dict[str, Any]:
    options = ["--stack-name", STACK, "--s3-bucket", "artifacts", "--capabilities", "CAPABILITY_IAM"]
    options += ["--parameter-overrides", *parameters]
    result = subprocess.run([sam, "deploy", "-t", template, *options], capture_output=True, text=True, check=False)
    if result.returncode:
        raise RuntimeError(result.stdout[max(result.stdout.find("_FAILED") - 10, 0) :][:2000] + result.stderr[-300:])
    stack = boto3.client("cloudformation").describe_stacks(StackName=STACK)["Stacks"][0]
    return dict(stack)


def create_subscriber_queue(bus: str) -> str:
    """Creates a queue that receives the `run.finished` events of `bus`, and returns its URL."""
    sqs, events = boto3.client("sqs"), boto3.client("events")
    queue = sqs.create_queue(QueueName="subscriber")["QueueUrl"]
    arn = sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
    allow = {"Effect": "Allow", "Principal": {"Service": "events.amazonaws.com"}, "Action": "sqs:SendMessage"}
    policy = {"Version": "2012-10-17", "Statement": [allow | {"Resource": arn}]}
    sqs.set_queue_attributes(QueueUrl=queue, Attributes={"Policy": json.dumps(policy)})
    pattern = {"source": ["beckon"], "detail-type": ["run.finished"]}
    events.put_rule(Name="runs", EventBusName=bus, EventPattern=json.dumps(pattern))
    events.put_targets(Rule="runs", EventBusName=bus, Targets=[{"Id": "queue", "Arn": arn}])
    return str(queue)


def list_items(url: str, token: str, path: str) -> list[dict[str, Any]]:
    request = urllib.request.Request(f"{url}/v1/{path}", headers={"Authorization": f"Bearer {token}"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as response:
        return list(json.load(response)["items"])


def check_bus_as_source(url: str, token: str, bus: str) -> None:
    """Checks that an event on the bus reaches the matcher, and that the tests' lifecycle events did not."""
    entry = {"EventBusName": bus, "Source": "acme.pipeline", "DetailType": "Failed", "Detail": "{}"}
    boto3.client("events").put_events(Entries=[entry])
    for _ in range(40):
        time.sleep(0.5)
        deliveries = list_items(url, token, "deliveries?limit=1000")
        names = [item["provider_event"] for item in deliveries if item["source"] == "eventbridge"]
        if names == ["Failed"]:
            return
    raise RuntimeError(f"expected the EventBridge deliveries ['Failed']; got {names}")


def check_restore(sam: Path, template: Path, table: str, url: str, token: str) -> None:
    """Follows the restore steps in docs/aws.md, and checks that the stack then reads the restored table."""
    dynamo = boto3.client("dynamodb")
    job_id = list_items(url, token, "jobs?limit=1")[0]["id"]
    dynamo.restore_table_to_point_in_time(
        SourceTableName=table, TargetTableName=f"{table}-1", UseLatestRestorableTime=True
    )
    dynamo.delete_item(TableName=table, Key={"pk": {"S": "job"}, "sk": {"S": f"{job_id:012}"}})
    deploy_stack(sam, template, ["TableSuffix=-1"])
    # A schedule or an expiring lease can add or change jobs meanwhile, so only the id is compared.
    if job_id not in [job["id"] for job in list_items(url, token, "jobs?limit=100")]:
        raise RuntimeError("the stack does not read from the restored table")


def assume_roles() -> dict[str, list[str | None]]:
    """Adds the account to the trust policy of each function's role, and returns credentials for each role."""
    iam, sts = boto3.client("iam"), boto3.client("sts")
    account = {"AWS": f"arn:aws:iam::{sts.get_caller_identity()['Account']}:root"}
    credentials: dict[str, list[str | None]] = {"Root": ["test", "test", None]}
    for resource in boto3.client("cloudformation").describe_stack_resources(StackName=STACK)["StackResources"]:
        name = resource["LogicalResourceId"].removesuffix("Role")
        if resource["ResourceType"] == "AWS::IAM::Role":
            role = iam.get_role(RoleName=resource["PhysicalResourceId"])["Role"]
            trust = role["AssumeRolePolicyDocument"]
            trust["Statement"].append({"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": account})
            iam.update_assume_role_policy(RoleName=role["RoleName"], PolicyDocument=json.dumps(trust))
            keys = sts.assume_role(RoleArn=role["Arn"], RoleSessionName="tests")["Credentials"]
            credentials[name] = [keys["AccessKeyId"], keys["SecretAccessKey"], keys["SessionToken"]]
    return credentials


def run_fake_clock_tests(command: list[str], endpoint: str, outputs: dict[str, str]) -> None:
    """Deletes the stack's tick schedule first, because it would process the tests' data with the real clock."""
    scheduler, credentials = boto3.client("scheduler"), assume_roles()
    for schedule in scheduler.list_schedules()["Schedules"]:
        scheduler.delete_schedule(Name=schedule["Name"])
    key_id, secret, session = credentials["Ingress"]
    ingress_client = boto3.client(
        "dynamodb", aws_access_key_id=key_id, aws_secret_access_key=secret, aws_session_token=session
    )
    with suppress(ClientError):
        ingress_client.scan(TableName=outputs["Table"])
        raise RuntimeError("the ingress role can scan the table, so IAM is not being enforced")
    stack = {name.lower(): outputs[name] for name in ("Table", "Bucket", "Key")}
    settings = {"BECKON_TEST_STACK": json.dumps(stack | {"endpoint": endpoint, "roles": credentials})}
    filters = os.environ.get("BECKON_STACK_TESTS", DEFAULT_STACK_TESTS).split()
    subprocess.run([*command, *filters], env=os.environ | settings, check=True)


def main(tools: Path, binaries: Path, command: list[str]) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory, port = Path(temporary_directory), find_free_port()
        endpoint, sam = f"http://127.0.0.1:{port}", tools / "sam/bin/sam"
        isolate_aws_clients(endpoint, work_directory)
        subprocess.run([sam, "validate", "--lint", "-t", TEMPLATE], check=True)
        with run_ministack(tools, port, work_directory):
            boto3.client("s3").create_bucket(Bucket="artifacts")
            template = build_template(binaries, work_directory)
            # The second deployment is an in-place upgrade, which adds a source.
            deploy_stack(sam, template, ["Figma=false", "AlarmEmail=ops@acme.example", "Dashboard=true"])
            stack = deploy_stack(sam, template, ["Figma=true", "LogDays=14"])
            outputs = {output["OutputKey"]: output["OutputValue"] for output in stack["Outputs"]}
            secret = boto3.client("secretsmanager").get_secret_value(SecretId=outputs["AdminTokenSecret"])
            token = secret["SecretString"]
            # lambda_http cannot parse the host-name form of the emulator's URL.
            url = f"{endpoint}/_aws/execute-api/{outputs['Url'].split('//')[1].split('.')[0]}/$default"
            wait_until_reachable(f"{url}/healthz")
            subscriber = create_subscriber_queue(outputs["Bus"])
            boto3.client("ses").verify_email_identity(EmailAddress="beckon@acme.example")
            settings = {"BECKON_TEST_URL": url, "BECKON_TEST_TOKEN": token}
            subprocess.run([*command, "--ignored", "deployed"], env=os.environ | settings, check=True)
            check_bus_as_source(url, token, outputs["Bus"])
            if not boto3.client("sqs").receive_message(QueueUrl=subscriber, WaitTimeSeconds=5).get("Messages"):
                raise RuntimeError("no run.finished event reached the bus's subscriber")
            if token in str(stack) + (work_directory / "ministack.log").read_text() + str(read_function_logs()):
                raise RuntimeError("the first admin token appears in the stack's description or its logs")
            check_restore(sam, template, outputs["Table"], url, token)
            run_fake_clock_tests(command, endpoint, outputs | {"Table": outputs["Table"] + "-1"})


if __name__ == "__main__":
    # The emulator has its own session, so it only stops if SIGTERM unwinds the stack.
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), sys.argv[3:])
