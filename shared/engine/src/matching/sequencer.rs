//! Ordering the commits of batches that are processed concurrently.

use tokio::sync::oneshot;

/// Keeps overlapping batches of events in order. Each batch is evaluated after its predecessor has committed, while
/// decoding, logging and acknowledging run concurrently. Dropping the sequencer releases its successor.
#[derive(Default)]
pub struct BatchSequencer {
    predecessor: Option<oneshot::Receiver<()>>,
    _completion: Option<oneshot::Sender<()>>,
}

impl BatchSequencer {
    /// Appends a sequencer to the chain that `tail` tracks.
    pub fn chain_after(tail: &mut Self) -> Self {
        let (sender, receiver) = oneshot::channel();
        Self { predecessor: tail.predecessor.replace(receiver), _completion: Some(sender) }
    }

    pub(crate) async fn wait_for_predecessor(&mut self) {
        if let Some(predecessor) = self.predecessor.take() {
            let _ = predecessor.await;
        }
    }
}
