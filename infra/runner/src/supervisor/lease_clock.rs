//! Lease time, on a clock that wall-clock steps do not affect and that advances during system suspend.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use super::{ControlSocket, Instruction};

#[cfg(target_os = "linux")]
const CLOCK: ClockId = ClockId::Boottime;
/// On macOS `CLOCK_MONOTONIC` advances during sleep.
#[cfg(not(target_os = "linux"))]
const CLOCK: ClockId = ClockId::Monotonic;

/// The shortest sleep between two checks of a timeout, which is what a suspended job is polled at.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The time since boot. All processes of a machine read the same value.
pub fn get_uptime() -> Duration {
    Duration::try_from(clock_gettime(CLOCK)).unwrap_or_default()
}

/// A job's lease deadline, and the time that the job has spent suspended past it.
pub struct LeaseClock {
    /// The uptime at which the job's processes are suspended.
    deadline: Cell<Duration>,
    /// The total of the suspensions that have ended.
    suspended_time: Cell<Duration>,
    supervisor: RefCell<Weak<ControlSocket>>,
}

impl LeaseClock {
    pub fn new(deadline: Duration) -> Self {
        Self { deadline: Cell::new(deadline), suspended_time: Cell::default(), supervisor: RefCell::default() }
    }

    pub fn get_deadline(&self) -> Duration {
        self.deadline.get()
    }

    /// Sends each later deadline to `supervisor`. A job runs one command at a time.
    pub fn subscribe(&self, supervisor: &Rc<ControlSocket>) {
        self.supervisor.replace(Rc::downgrade(supervisor));
    }

    pub fn extend(&self, deadline: Duration) {
        let overdue = get_uptime().min(deadline).saturating_sub(self.deadline.replace(deadline));
        self.suspended_time.update(|total| total + overdue);
        if let Some(supervisor) = self.supervisor.borrow().upgrade() {
            supervisor.send(Instruction::SetDeadline(deadline));
        }
    }

    /// The uptime less all suspensions. Timeouts use it, so that an outage of the server cannot exhaust them.
    pub fn get_active_time(&self) -> Duration {
        get_uptime().min(self.deadline.get()).saturating_sub(self.suspended_time.get())
    }

    /// Returns `timeout` after the active time `start`, or never if there is no `timeout`.
    pub async fn sleep_from(&self, start: Duration, timeout: Option<Duration>) {
        let Some(end) = timeout.map(|timeout| start.saturating_add(timeout)) else {
            return std::future::pending().await;
        };
        while self.get_active_time() < end {
            tokio::time::sleep(end.saturating_sub(self.get_active_time()).max(MIN_POLL_INTERVAL)).await;
        }
    }

    /// Returns `None` if `future` takes more than `timeout` of active time.
    pub async fn run_with_timeout<T>(&self, timeout: Duration, future: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            output = future => Some(output),
            () = self.sleep_from(self.get_active_time(), Some(timeout)) => None,
        }
    }
}
