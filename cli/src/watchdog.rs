//! Telling systemd that the process runs, so that it kills and restarts one that has frozen.

use sd_notify::NotifyState;

/// Does nothing unless the unit sets `WatchdogSec`. The task shares its threads with the
/// connections, so it falls silent when they do.
pub(crate) async fn feed() {
    let Some(limit) = sd_notify::watchdog_enabled() else {
        return;
    };
    loop {
        if let Err(error) = sd_notify::notify(&[NotifyState::Watchdog]) {
            retrorocket_service::warn_throttled!(%error, "cannot reach systemd's watchdog");
        }
        tokio::time::sleep(limit / 10).await;
    }
}
