//! What runners and agents access through Beckon: repositories, pull requests, tickets, and sending events.

use std::sync::Arc;

use beckon_api_types::runner::{Remote, RunnerEvent, TicketSearchResult};
use beckon_domain::config::Config;
use beckon_domain::config::resources::Saved;
use beckon_domain::delivery::Delivery;
use beckon_domain::event::payload::MAX_STORED_PAYLOAD_BYTES;
use beckon_domain::event::{Actor, Event};
use beckon_domain::id::{DeliveryId, JobId};
use beckon_domain::job::{Fence, Job, JobRepository};
use beckon_domain::providers::{Connection, EventKind, Source};
use beckon_domain::ticket::{Named, Ticket};
use beckon_domain::util::text;
use beckon_domain::util::validation::{require, require_max_bytes};
use beckon_sources::signature::sha256_hex;
use beckon_sources::traits::{MAX_OPEN_TICKETS, RepositoryAccess};
use futures::future::try_join_all;

use super::access::require_running_job;
use crate::format::to_json;
use crate::providers::{CallLimiter, ProviderClients};
use crate::queue::QueueSender;
use crate::storage::Db;
use crate::tickets::TicketResolver;
use crate::{Error, Result};

const MAX_SEARCH_RESULTS: usize = 500;
const MAX_SEARCHED_PROJECTS: usize = 20;
const MAX_QUERY_BYTES: usize = 500;
const MAX_DESCRIPTION_BYTES: usize = 500;

/// A project or repository of a workspace, with a connection that can read it.
struct ReadableProject<'a> {
    connection: &'a Saved<Connection>,
    key: &'a str,
}

pub struct RunnerApiService {
    pub(crate) db: Db,
    pub(crate) queue: QueueSender,
    pub(crate) clients: Arc<ProviderClients>,
    pub(crate) call_limiter: Arc<CallLimiter>,
    pub(crate) ticket_resolver: Arc<TicketResolver>,
}

impl RunnerApiService {
    /// The job's repository, with a token for it if the provider can issue one.
    pub async fn get_remote(&self, id: JobId, fence: Fence<'_>, name: Option<&str>) -> Result<Remote> {
        let job = require_running_job(&self.db, id, fence).await?;
        let config = self.db.load_config().await?;
        let JobRepository { connection: saved, name: repository, .. } =
            job.find_repository(&config, name).ok_or_else(|| no_repository_error(id))?;
        let tracker = self.clients.create_tracker_client(&saved.name, &saved.spec).await?;
        let access = if job.is_approved() { RepositoryAccess::Write } else { RepositoryAccess::Read };
        let token = match tracker.as_ref().and_then(|tracker| tracker.as_code_host()) {
            Some(host) => {
                let request = host.create_repository_token(repository, access);
                self.call_limiter.call_destination(&saved.name, request).await.map_err(Error::for_runner)?
            }
            None => None,
        };
        let url =
            beckon_sources::get_clone_url(&saved.spec, repository).map_err(|error| Error::from(error).for_runner())?;
        Ok(Remote { name: repository.to_owned(), url, token })
    }

    /// `query` is evaluated here and never sent to a provider, so it cannot select tickets outside the workspace.
    pub async fn search_tickets(&self, job: &Job, query: &str) -> Result<TicketSearchResult> {
        require(query.len() <= MAX_QUERY_BYTES, "query", format!("is too long; the limit is {MAX_QUERY_BYTES} bytes"))?;
        let config = self.db.load_config().await?;
        let projects = list_readable_projects(&config, job);
        require(!projects.is_empty(), "", "the job has no workspace with a project that Beckon has a token for")?;
        let searched_projects = projects.iter().take(MAX_SEARCHED_PROJECTS);
        let reads = Vec::from_iter(searched_projects.map(|project| self.list_open_tickets(project)));
        let lists = try_join_all(reads).await?;
        let is_search_partial =
            projects.len() > MAX_SEARCHED_PROJECTS || lists.iter().any(|list| list.len() >= MAX_OPEN_TICKETS);
        let mut items: Vec<_> =
            lists.into_iter().flatten().filter(|ticket| !ticket.closed && ticket.matches_query(query)).collect();
        let partial = is_search_partial || items.len() > MAX_SEARCH_RESULTS;
        items.truncate(MAX_SEARCH_RESULTS);
        for ticket in &mut items {
            text::truncate(&mut ticket.description, MAX_DESCRIPTION_BYTES);
        }
        Ok(TicketSearchResult { items, partial })
    }

    async fn list_open_tickets(&self, project: &ReadableProject<'_>) -> Result<Vec<Ticket>> {
        let tracker = self.clients.require_tracker(project.connection).await?;
        self.call_limiter.call_destination(&project.connection.name, tracker.list_open_tickets(project.key)).await
    }

    /// A ticket outside the job's workspace gives the same error as one that does not exist.
    pub async fn read_ticket(&self, job: &Job, reference: &str) -> Result<Ticket> {
        let config = self.db.load_config().await?;
        let is_accessible = |ticket: &Ticket| {
            let workspace = config.resolve_workspace(None, Some(ticket)).map(|saved| &saved.name);
            (workspace.is_some() && workspace == job.spec.workspace.as_ref())
                || job.spec.ticket.as_ref().is_some_and(|job_ticket| job_ticket.identity() == ticket.identity())
        };
        let tickets = self.ticket_resolver.resolve_reference(&config, reference.trim()).await?;
        tickets.into_iter().find(is_accessible).ok_or_else(|| {
            let reference = text::to_single_line(reference, 100);
            Error::NotFound(format!("there is no ticket `{reference}` in the job's workspace"))
        })
    }

    /// Sends a runner's event to the matcher. Returns the delivery's id once it is durable.
    pub async fn submit_runner_event(
        &self,
        agent: &str,
        RunnerEvent { id, kind, payload }: RunnerEvent,
    ) -> Result<String> {
        let kind_names: Vec<_> = EventKind::RUNNER_KINDS.iter().map(|kind| kind.as_str()).collect();
        require(EventKind::RUNNER_KINDS.contains(&kind), "kind", format!("use one of {}", kind_names.join(", ")))?;
        require_max_bytes(MAX_STORED_PAYLOAD_BYTES, "payload", Some(&to_json(&payload)))?;
        let account = Named { id: agent.to_owned(), name: agent.to_owned(), aliases: Vec::new() };
        let event = Event {
            key: format!("runner/{agent}/{kind}/{}", sha256_hex(id.as_bytes())),
            kind,
            actor: Actor { account, ..Actor::default() },
            payload: Some(payload.into()),
            ..Event::default()
        };
        let delivery = Delivery {
            provider_event: kind.to_string(),
            ..Delivery::new(
                DeliveryId::new(self.db.new_id()),
                Source::Runner,
                Source::Runner.as_str(),
                self.db.now(),
                Some(event),
            )
        };
        self.queue.send_deliveries([&delivery]).await?;
        Ok(delivery.id.into())
    }
}

fn no_repository_error(id: JobId) -> Error {
    Error::NotFound(format!("job {id} has no repository; add one on a code host's connection to its workspace"))
}

fn list_readable_projects<'a>(config: &'a Config, job: &Job) -> Vec<ReadableProject<'a>> {
    let Some(workspace) = job.spec.workspace.as_ref().and_then(|name| config.workspaces.get(name)) else {
        return Vec::new();
    };
    // A repository link that names no connection uses the first code host.
    let find_connection = |name: Option<&str>| {
        config.connections.values().filter(|saved| saved.spec.token.is_some()).find(|saved| match name {
            Some(name) => name == saved.name,
            None => saved.spec.kind.source().is_some_and(Source::is_code_host),
        })
    };
    let links = workspace.spec.list_links();
    links.filter_map(|(name, key)| Some(ReadableProject { connection: find_connection(name)?, key })).collect()
}
