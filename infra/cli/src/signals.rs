//! Graceful shutdown on SIGINT, SIGTERM and SIGHUP.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Returns `N` tokens. The first SIGINT or SIGTERM cancels the first, the second signal the second, and so on.
pub fn create_shutdown_tokens<const N: usize>() -> Result<[CancellationToken; N]> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let tokens: [_; N] = std::array::from_fn(|_| CancellationToken::new());
    let pending_tokens = tokens.clone();
    tokio::spawn(async move {
        for (index, token) in pending_tokens.iter().enumerate() {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            if index + 1 < N {
                tracing::info!("stopping after the current jobs; signal again to stop them too");
            } else {
                tracing::info!("stopping");
            }
            token.cancel();
        }
    });
    Ok(tokens)
}

/// Cancels all `tokens` on SIGHUP, unless the signal is ignored, as under `nohup`. Only `/proc` shows whether it is.
pub fn cancel_on_hangup(tokens: [CancellationToken; 2]) -> Result<()> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored_signals =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    let hangup_mask = 1 << (SignalKind::hangup().as_raw_value() - 1);
    if ignored_signals.is_some_and(|signals| signals & hangup_mask == 0) {
        let mut hangup = signal(SignalKind::hangup())?;
        tokio::spawn(async move {
            hangup.recv().await;
            for token in tokens {
                token.cancel();
            }
        });
    }
    Ok(())
}
