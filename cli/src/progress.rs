//! Showing on stderr how far long work has come.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

const BAR_INTERVAL: Duration = Duration::from_millis(100);
const LINE_INTERVAL: Duration = Duration::from_secs(5);

/// A terminal gets a bar. Anything else, such as a job's log, gets a line now and then.
pub(crate) struct Progress {
    bar: ProgressBar,
    shown: Instant,
    stage: &'static str,
}

impl Progress {
    pub(crate) fn start() -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%, {eta} left");
        Self {
            bar: ProgressBar::no_length().with_style(style.expect("the template is valid")),
            shown: Instant::now(),
            stage: "",
        }
    }

    /// This may be called far more often than anything is shown.
    pub(crate) fn report(&mut self, stage: &'static str, done: u64, total: u64) {
        let is_new_stage = std::mem::replace(&mut self.stage, stage) != stage;
        if self.bar.is_hidden() {
            if self.shown.elapsed() >= LINE_INTERVAL {
                self.shown = Instant::now();
                eprintln!("{stage}: {}%", done.saturating_mul(100) / total.max(1));
            }
        } else if is_new_stage || self.shown.elapsed() >= BAR_INTERVAL {
            self.shown = Instant::now();
            self.bar.set_message(stage);
            self.bar.set_length(total);
            self.bar.set_position(done);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
