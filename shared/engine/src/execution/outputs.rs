//! Publishing the outputs of an approved job: comments, ticket updates and follow-up jobs.

use beckon_domain::job::Job;
use beckon_domain::output::OutputKind;
use beckon_domain::playbook::run::Run;
use beckon_domain::report::{OutputReport, Report, ReportContext, Subject, draft_output_reports};

use super::job_transitions::enqueue_jobs;
use crate::Result;
use crate::reporting::reports::enqueue_report;
use crate::storage::{Txn, keys};

/// Stages the outputs in the commit of the job's success. The runner has already opened any pull request.
pub async fn publish_outputs(txn: &mut Txn<'_>, job: &mut Job) -> Result<()> {
    let config = txn.load_config().await?;
    let mut context = ReportContext {
        subject: Subject::Job(job.id),
        sequence: job.epoch,
        ticket: job.spec.ticket.as_ref(),
        origin: &job.spec.origin,
        workspace: job.spec.workspace.as_ref(),
    };
    if let Some(step) = &job.spec.run_step {
        context.subject = Subject::Run(step.run);
        context.sequence = txn.get::<Run>(keys::run_key(step.run)).await?.map_or(0, |run| run.revision);
    }
    let mut failures = Vec::new();
    for OutputReport { draft, targets } in draft_output_reports(job, &config) {
        match Report::with_targets(txn.new_id(), draft, &targets, &context, &config, txn.now) {
            Some(report) => enqueue_report(txn, &context, &report),
            None => failures
                .push("A proposal was not published: the job has no ticket on a connection with a token.".to_owned()),
        }
    }
    for workflow in job.list_outputs(OutputKind::FollowUp).filter_map(|output| output.workflow.as_ref()) {
        match job.draft_follow_up_with(workflow, &config) {
            Ok(mut draft) => {
                draft.spec.origin.proposed_by = Some(job.id);
                enqueue_jobs(txn, draft).await?;
            }
            Err(error) => failures.push(format!("The follow-up could not be started: {error}.")),
        }
    }
    if let Some(result) = &mut job.result {
        result.findings.extend(failures);
    }
    Ok(())
}
