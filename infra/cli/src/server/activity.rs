//! Tracks what each connection is waiting for, and since when, so that one task can time all of them out.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};

use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    /// From the accept, or from the first byte of a later request, to the end of the headers.
    ReadingHeaders,
    /// A handler is waiting for bytes of the body.
    ReadingBody,
    /// A handler is running, or holding a long poll.
    Handling,
    /// The socket's send buffer is full.
    WriteBlocked,
    /// Kept alive between requests.
    Idle,
}

impl Phase {
    /// In the order of their discriminants.
    const ALL: [Self; 5] = [Self::ReadingHeaders, Self::ReadingBody, Self::Handling, Self::WriteBlocked, Self::Idle];

    /// Whether a connection that has spent `seconds` in this phase is closed.
    pub fn is_timed_out(self, seconds: u64) -> bool {
        match self {
            Self::ReadingHeaders | Self::WriteBlocked => seconds > 20,
            // Longer than the 60 s of common proxies, so that the proxy closes first.
            Self::Idle => seconds > 75,
            // The body reader has its own timeout, and responds with 408.
            Self::ReadingBody | Self::Handling => false,
        }
    }
}

/// One connection's phase. Only the connection's own task writes it.
pub struct Activity {
    /// Seconds since the server started, which the accept loop advances.
    uptime: Arc<AtomicU64>,
    /// The phase in the low 8 bits, and the uptime at which it began in the others.
    state: AtomicU64,
}

impl Activity {
    pub fn new(uptime: Arc<AtomicU64>) -> Arc<Self> {
        let activity = Self { uptime, state: AtomicU64::new(0) };
        activity.set_phase(Phase::ReadingHeaders);
        Arc::new(activity)
    }

    pub fn set_phase(&self, phase: Phase) {
        self.state.store(self.uptime.load(Ordering::Relaxed) << 8 | phase as u64, Ordering::Relaxed);
    }

    /// The phase, and the seconds spent in it.
    pub fn get_phase(&self) -> (Phase, u64) {
        let state = self.state.load(Ordering::Relaxed);
        (Phase::ALL[(state & 0xff) as usize], self.uptime.load(Ordering::Relaxed).saturating_sub(state >> 8))
    }

    fn record_write<T>(&self, result: Poll<T>) -> Poll<T> {
        match (self.get_phase().0, result.is_ready()) {
            (Phase::Idle | Phase::WriteBlocked, true) => self.set_phase(Phase::Idle),
            (Phase::Idle, false) => self.set_phase(Phase::WriteBlocked),
            _ => {}
        }
        result
    }
}

pub struct TrackedSocket {
    pub socket: TcpStream,
    pub activity: Arc<Activity>,
}

impl AsyncRead for TrackedSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let result = Pin::new(&mut self.socket).poll_read(context, buffer);
        if result.is_ready() && self.activity.get_phase().0 == Phase::Idle {
            self.activity.set_phase(Phase::ReadingHeaders);
        }
        result
    }
}

impl AsyncWrite for TrackedSocket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.socket).poll_write_vectored(context, slices);
        self.activity.record_write(result)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

pub struct TrackedBody {
    pub body: Incoming,
    pub activity: Arc<Activity>,
}

impl Body for TrackedBody {
    type Data = <Incoming as Body>::Data;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Self::Data>, Self::Error>>> {
        let result = Pin::new(&mut self.body).poll_frame(context);
        self.activity.set_phase(if result.is_ready() { Phase::Handling } else { Phase::ReadingBody });
        result
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_connection_times_out_and_a_long_poll_does_not() {
        let uptime = Arc::new(AtomicU64::new(1000));
        let activity = Activity::new(uptime.clone());
        for (phase, seconds, expected) in
            [(Phase::Idle, 61, false), (Phase::Idle, 76, true), (Phase::Handling, 600, false)]
        {
            activity.set_phase(phase);
            uptime.fetch_add(seconds, Ordering::Relaxed);
            assert_eq!(activity.get_phase(), (phase, seconds));
            assert_eq!(phase.is_timed_out(seconds), expected);
        }
    }
}
