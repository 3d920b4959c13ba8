//! Pause state of rules, connections and workspaces. It is stored apart from their definitions, so that saving,
//! applying or rolling back a definition never resumes it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Config;
use super::resources::{Budget, Resource, ResourceKind, Saved};
use crate::ticket::Ticket;
use crate::util::time::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PauseCause {
    Admin,
    Budget,
    Failures,
    Archived,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Pause {
    pub at: Time,
    pub by: String,
    pub cause: PauseCause,
    pub reason: String,
}

/// Recent pause intervals, so that resuming does not fire the events that arrived during a pause.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PauseHistory(Vec<PauseInterval>);

/// Stored as the pair `[start, end]`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(Time, Option<Time>)", into = "(Time, Option<Time>)")]
struct PauseInterval {
    start: Time,
    /// `None` while the pause lasts.
    end: Option<Time>,
}

impl From<(Time, Option<Time>)> for PauseInterval {
    fn from((start, end): (Time, Option<Time>)) -> Self {
        Self { start, end }
    }
}

impl From<PauseInterval> for (Time, Option<Time>) {
    fn from(interval: PauseInterval) -> Self {
        (interval.start, interval.end)
    }
}

impl PauseHistory {
    /// More pauses than can plausibly occur while one event is queued.
    const MAX_INTERVALS: usize = 50;

    pub fn record_state(&mut self, is_paused: bool, now: Time) {
        match self.0.last_mut().filter(|interval| interval.end.is_none()) {
            Some(open_interval) if !is_paused => open_interval.end = Some(now),
            None if is_paused => self.0.push(PauseInterval { start: now, end: None }),
            Some(_) | None => {}
        }
        if self.0.len() > Self::MAX_INTERVALS {
            self.0.remove(0);
        }
    }

    /// Moves times that are later than `now` back to it, after the clock has stepped back.
    pub fn clamp_to(&mut self, now: Time) {
        for interval in &mut self.0 {
            interval.start = interval.start.min(now);
            interval.end = interval.end.map(|end| end.min(now));
        }
    }

    pub fn get_last_resume_time(&self) -> Option<Time> {
        self.0.last()?.end
    }

    pub fn was_paused_at(&self, time: Time) -> bool {
        self.0.iter().any(|interval| interval.start <= time && interval.end.is_none_or(|end| time < end))
    }
}

/// The operational state of a rule, connection or workspace: its pauses and admin overrides.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ResourceControl {
    /// The result of [`ResourceControl::format_resource_path`].
    #[serde(rename = "of")]
    pub resource_path: String,
    pub pause: Option<Pause>,
    /// The rule's automatic pause, while `pause` holds an admin's. Resuming clears both.
    #[serde(skip_serializing_if = "Option::is_none")]
    self_pause: Option<Pause>,
    #[serde(rename = "past")]
    history: PauseHistory,
    /// An admin's budget for a managed rule. It overrides the budget that the managing application set.
    pub budget: Option<Budget>,
    #[serde(skip_serializing_if = "Option::is_none")]
    corrected_activation: Option<CorrectedActivation>,
}

/// Replaces a resource's `active_since` that was recorded while the clock was ahead.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct CorrectedActivation {
    recorded: Time,
    corrected: Time,
}

impl ResourceControl {
    pub fn format_resource_path(kind: ResourceKind, name: &str) -> String {
        format!("{kind}/{name}")
    }

    pub fn was_resumed_since(&self, time: Time) -> bool {
        self.history.get_last_resume_time().is_some_and(|end| end > time)
    }

    /// Adds `pause`, or clears every pause if it is `None`. An admin's pause and an automatic pause never replace each
    /// other.
    pub fn with_pause(mut self, pause: Option<Pause>, now: Time) -> Self {
        self.history.record_state(pause.is_some(), now);
        let (pause, self_pause) = match (self.pause.take(), pause) {
            (Some(current), Some(added)) if current.is_by_admin() && !added.is_by_admin() => {
                (Some(current), Some(added))
            }
            (Some(current), Some(added)) if !current.is_by_admin() && added.is_by_admin() => {
                (Some(added), Some(current))
            }
            (_, pause) => (pause, None),
        };
        Self { pause, self_pause, ..self }
    }
}

impl Pause {
    pub fn is_by_admin(&self) -> bool {
        self.cause == PauseCause::Admin
    }
}

impl Config {
    pub fn get_control(&self, kind: ResourceKind, name: &str) -> ResourceControl {
        let resource_path = ResourceControl::format_resource_path(kind, name);
        self.controls
            .get(&resource_path)
            .cloned()
            .unwrap_or(ResourceControl { resource_path, ..ResourceControl::default() })
    }

    /// When a rule or connection was enabled, corrected for any backward step of the clock since.
    pub fn get_active_since<T: Resource>(&self, saved: &Saved<T>) -> Time {
        let correction = self.get_control(T::KIND, &saved.name).corrected_activation;
        let correction = correction.filter(|correction| correction.recorded == saved.active_since);
        correction.map_or(saved.active_since, |correction| correction.corrected)
    }

    /// The controls to store so that no activation or pause of a `T` is later than `now`.
    pub fn correct_future_times<T: Resource>(&self, now: Time) -> impl Iterator<Item = ResourceControl> {
        T::get_map(self).values().filter_map(move |saved| {
            let stored = self.get_control(T::KIND, &saved.name);
            let mut control = stored.clone();
            control.history.clamp_to(now);
            if self.get_active_since(saved) > now {
                control.corrected_activation =
                    Some(CorrectedActivation { recorded: saved.active_since, corrected: now });
            }
            (control != stored).then_some(control)
        })
    }

    /// The rule's pause, or else the pause of the workspace that the rule names.
    pub fn get_rule_pause(&self, rule: &str) -> Option<Pause> {
        let get_workspace_pause =
            || self.get_control(ResourceKind::Workspaces, &self.resolve_workspace(Some(rule), None)?.name).pause;
        self.get_control(ResourceKind::Rules, rule).pause.or_else(get_workspace_pause)
    }

    /// Whether the rule was paused automatically, which also suspends its queued work.
    pub fn is_self_paused(&self, rule: &str) -> bool {
        let control = self.get_control(ResourceKind::Rules, rule);
        control.self_pause.or(control.pause).is_some_and(|pause| !pause.is_by_admin())
    }

    pub fn get_rule_budget(&self, rule: Option<&str>) -> Budget {
        let budget =
            |name| self.get_control(ResourceKind::Rules, name).budget.or(Some(self.rules.get(name)?.spec.budget));
        rule.and_then(budget).unwrap_or_default()
    }

    /// Why `rule` cannot start work now, or could not at `arrived_at`. `connection` is `None` for a scheduled time.
    pub fn get_pause_reason(
        &self,
        rule: &str,
        connection: Option<&str>,
        ticket: Option<&Ticket>,
        arrived_at: Option<Time>,
    ) -> Option<String> {
        let was_paused =
            |history: &PauseHistory| arrived_at.is_some_and(|arrived_at| history.was_paused_at(arrived_at));
        if connection.is_some() && (self.settings.paused || was_paused(&self.pauses)) {
            return Some("The account was paused.".to_owned());
        }
        if self.controls.is_empty() {
            return None;
        }
        let workspace = self.resolve_workspace(Some(rule), ticket).map(|saved| saved.name.as_str());
        let scopes = [
            (ResourceKind::Connections, connection),
            (ResourceKind::Rules, Some(rule)),
            (ResourceKind::Workspaces, workspace),
        ];
        scopes.into_iter().find_map(|(kind, name)| match self.get_control(kind, name?) {
            ResourceControl { pause: Some(pause), .. } => Some(pause.reason),
            control => was_paused(&control.history)
                .then(|| format!("The {} {} was paused.", kind.singular_name(), name.unwrap_or_default())),
        })
    }
}
