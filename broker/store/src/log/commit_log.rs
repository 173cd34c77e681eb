//! The log's marks, and the writer that moves them.
//!
//! ```text
//! start            synced      visible        end
//!   |----------------|-----------|-------------|
//!   retention        survives    consumers     the next
//!   deletes below    power loss  read below    append
//! ```
//!
//! The two marks in the middle move independently, so either may be ahead.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use event_listener::Event;
use parking_lot::{Mutex, MutexGuard};
use retrorocket_message::{Epoch, LogOffset, UnixMillis};
use retrorocket_service::clock::Clock;
use retrorocket_service::disk::Disk;
use retrorocket_service::files::unless_missing;
use retrorocket_service::resources::memory_bytes;
use retrorocket_service::tasks::blocking;
use retrorocket_service::wake::notify_all;
use serde::{Deserialize, Serialize};

use super::files::LogFiles;
use crate::config::Config;
use crate::file::StoreFile;
use crate::health::Health;

/// What this process wrote in the last seconds is taken to be in memory without asking the kernel,
/// up to this much or a sixty-fourth of the memory.
const SURELY_CACHED_BYTES: u64 = 32 << 20;
/// An append that has waited this long for the writer takes it to be held up by the disk.
const WRITER_PATIENCE: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LastRecord {
    pub(crate) log_offset: LogOffset,
    pub(crate) store_time: UnixMillis,
}

/// An offset that any thread may read.
#[derive(Default)]
struct Mark(AtomicU64);

impl Mark {
    #[inline]
    fn get(&self) -> LogOffset {
        LogOffset::new(self.0.load(Acquire))
    }

    #[inline]
    fn set(&self, offset: LogOffset) {
        self.0.store(offset.get(), Release);
    }

    fn raise_to(&self, offset: LogOffset) {
        self.0.fetch_max(offset.get(), Release);
    }

    fn lower_to(&self, offset: LogOffset) {
        self.0.fetch_min(offset.get(), Release);
    }
}

/// The file that appends go to.
struct CurrentFile {
    start: LogOffset,
    file: Arc<StoreFile>,
}

/// What only the holder of the writer may touch.
#[derive(Default)]
struct Tail {
    /// The offsets that files cover.
    covered: Range<LogOffset>,
    current: Option<CurrentFile>,
    last_record: Option<LastRecord>,
    /// A failed write may have left records past the end, which a later start must not find.
    is_dirty: bool,
    /// The epoch in which this broker writes its own records, or none while it follows another.
    epoch: Option<Epoch>,
    /// What is appended stays hidden until it is shown.
    withholds: bool,
    /// Why appends are refused for now.
    refusal: Option<String>,
}

pub struct Log {
    files: LogFiles,
    start: Mark,
    end: Mark,
    synced: Mark,
    visible: Mark,
    /// What lies below this was not written lately.
    recent_from: Mark,
    held_up_waiters: AtomicUsize,
    cut_count: AtomicU64,
    tail: Mutex<Tail>,
    syncing: Mutex<()>,
    on_append: Event,
    on_sync: Event,
    on_visible: Event,
    dropped_folder: PathBuf,
    disk: Disk,
    clock: Clock,
    health: Health,
}

impl Log {
    /// The log is empty until [`resume`](Self::resume) says what recovery found.
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            files: LogFiles::new(config),
            start: Mark::default(),
            end: Mark::default(),
            synced: Mark::default(),
            visible: Mark::default(),
            recent_from: Mark::default(),
            held_up_waiters: AtomicUsize::new(0),
            cut_count: AtomicU64::new(0),
            tail: Mutex::default(),
            syncing: Mutex::default(),
            on_append: Event::new(),
            on_sync: Event::new(),
            on_visible: Event::new(),
            dropped_folder: config.side_path("dropped"),
            disk: config.disk.clone(),
            clock: config.clock.clone(),
            health: Health::new(&config.supervisor),
        }
    }

    pub(crate) fn resume(
        &self,
        covered: Range<LogOffset>,
        end: LogOffset,
        synced: LogOffset,
        last_record: Option<LastRecord>,
    ) {
        self.start.set(covered.start);
        self.end.set(end);
        self.visible.set(end);
        self.recent_from.set(end);
        self.synced.set(synced.min(end));
        let mut tail = self.lock_tail();
        tail.covered = covered;
        tail.last_record = last_record;
    }

    #[inline]
    pub(crate) fn files(&self) -> &LogFiles {
        &self.files
    }

    #[inline]
    pub fn start(&self) -> LogOffset {
        self.start.get()
    }

    #[inline]
    pub fn end(&self) -> LogOffset {
        self.end.get()
    }

    pub fn is_empty(&self) -> bool {
        self.start() == self.end()
    }

    /// Everything below this offset would survive a power loss.
    #[inline]
    pub fn synced_end(&self) -> LogOffset {
        self.synced.get()
    }

    /// Consumers see the log up to here. Unless the log withholds, that is its end.
    #[inline]
    pub fn visible_end(&self) -> LogOffset {
        self.visible.get()
    }

    /// From here on the log can be read without waiting for the disk.
    #[inline]
    pub fn cached_from(&self) -> LogOffset {
        let bytes = SURELY_CACHED_BYTES.min(memory_bytes() / 64);
        self.recent_from.get().max(self.end() - bytes)
    }

    pub(crate) fn forget_cached_before(&self, offset: LogOffset) {
        self.recent_from.set(offset);
    }

    /// Whether an append would probably have to wait for the disk.
    #[inline]
    pub fn is_held_up(&self) -> bool {
        self.held_up_waiters.load(Relaxed) > 0
    }

    /// An async worker does not wait long for the lock, since its holder may be waiting for the
    /// disk.
    #[inline]
    fn lock_tail(&self) -> MutexGuard<'_, Tail> {
        self.tail.try_lock_for(WRITER_PATIENCE).unwrap_or_else(|| {
            self.held_up_waiters.fetch_add(1, Relaxed);
            let tail = blocking(|| self.tail.lock());
            self.held_up_waiters.fetch_sub(1, Relaxed);
            tail
        })
    }

    pub fn on_append(&self) -> &Event {
        &self.on_append
    }

    /// This is also notified when a sync fails.
    pub fn on_sync(&self) -> &Event {
        &self.on_sync
    }

    /// This is notified when withheld records are shown.
    pub fn on_visible(&self) -> &Event {
        &self.on_visible
    }

    /// How often the log has been cut or emptied since it was opened.
    pub fn cut_count(&self) -> u64 {
        self.cut_count.load(Acquire)
    }

    /// Why appends are refused just now.
    pub fn refusal(&self) -> Option<String> {
        self.lock_tail().refusal.clone()
    }

    /// Where the last record starts. A follower compares from there to learn whether a master
    /// shares its history.
    pub fn last_record_offset(&self) -> Option<LogOffset> {
        let last = self.lock_tail().last_record?;
        (last.log_offset >= self.start()).then_some(last.log_offset)
    }

    /// Hides the whole log, and all that is appended, until it is shown. This is for before there
    /// are readers.
    pub fn hide_all(&self) {
        let mut tail = self.lock_tail();
        tail.withholds = true;
        self.visible.set(LogOffset::ZERO);
    }

    /// Hides what is appended from now on, until it is shown.
    pub fn withhold(&self) {
        self.lock_tail().withholds = true;
    }

    /// Shows the log up to `end`, and withholds the rest. What was shown before stays so.
    pub fn show_up_to(&self, end: LogOffset) {
        let mut tail = self.lock_tail();
        tail.withholds = true;
        self.visible.raise_to(end.min(self.end()));
        drop(tail);
        notify_all(&self.on_visible);
    }

    /// Shows the whole log, and from now on each record as it is appended.
    pub fn show_all(&self) {
        let mut tail = self.lock_tail();
        tail.withholds = false;
        self.visible.raise_to(self.end());
        drop(tail);
        notify_all(&self.on_visible);
    }

    /// Appends the log's bytes from `offset` to `out`, up to the log's end, a file's end or `limit`
    /// bytes. Returns how many they are.
    pub fn copy(&self, offset: LogOffset, limit: usize, out: &mut Vec<u8>) -> io::Result<usize> {
        let end = self.end().min(self.files.file_end(offset));
        let length = limit.min(end.distance_from(offset) as usize);
        if length > 0 {
            let first = out.len();
            out.resize(first + length, 0);
            self.files.read(offset, &mut out[first..])?;
        }
        Ok(length)
    }

    /// The store time of the record that is trusted to start at `offset`, unless it has expired.
    pub fn store_time_at(&self, offset: LogOffset) -> io::Result<Option<UnixMillis>> {
        if offset >= self.end() {
            return Ok(None);
        }
        let time = unless_missing(self.files.store_time_at(offset))?.flatten();
        Ok(time.filter(|time| *time != UnixMillis::ZERO))
    }

    /// The one lock of the append path.
    #[inline]
    pub(crate) fn writer(&self) -> LogWriter<'_> {
        LogWriter {
            log: self,
            tail: self.lock_tail(),
        }
    }

    pub(crate) fn syncer(&self) -> LogSyncer<'_> {
        LogSyncer {
            log: self,
            _syncing: self.syncing.lock(),
        }
    }

    /// Deletes the first file. A reader that is already in it keeps it open.
    pub(crate) fn delete_first_file(&self) -> io::Result<()> {
        let start = self.start();
        let next = self.files.file_end(start);
        self.files.remove(start)?;
        self.start.set(next);
        self.lock_tail().covered.start = next;
        self.sync_folder()
    }

    fn sync_folder(&self) -> io::Result<()> {
        self.health.after_sync(self.disk.sync(self.files.folder()))
    }

    /// Copies a range that is about to be dropped into the side folder, and returns the copy's
    /// path.
    pub(crate) fn keep_copy(&self, range: Range<LogOffset>) -> io::Result<PathBuf> {
        let name = format!("{:020}-{}", range.start, self.clock.wall_time());
        let path = self.dropped_folder.join(name);
        let copy = StoreFile::create(&self.disk, &path, range.end.distance_from(range.start))?;
        self.files.copy_to(range, &copy)?;
        copy.sync()?;
        self.disk.sync(&self.dropped_folder)?;
        Ok(path)
    }

    /// Keeps all of the log's files in the side folder, and returns the folder that they are in.
    /// On one volume, this takes no space until the log drops them.
    pub(crate) fn keep_files(&self) -> io::Result<PathBuf> {
        let name = format!("{:020}-{}-log", self.start(), self.clock.wall_time());
        let folder = self.dropped_folder.join(name);
        for part in self.files.split(self.start()..self.end()) {
            let kept = folder.join(format!("{:020}", part.start));
            self.disk
                .link_or_copy(&self.files.path(part.start), &kept)?;
        }
        self.disk.sync(&folder)?;
        self.disk.sync(&self.dropped_folder)?;
        Ok(folder)
    }
}

/// The right to sync the log. Those who wait for it find their bytes synced by the holder.
pub(crate) struct LogSyncer<'a> {
    log: &'a Log,
    _syncing: MutexGuard<'a, ()>,
}

impl LogSyncer<'_> {
    /// Syncs the files up to `end`, and returns whether there was anything to sync.
    pub(crate) fn sync_files(&self, end: LogOffset) -> io::Result<bool> {
        let result = self.try_sync_files(end);
        if result.is_err() {
            notify_all(&self.log.on_sync);
        }
        result
    }

    fn try_sync_files(&self, end: LogOffset) -> io::Result<bool> {
        let Log { files, health, .. } = self.log;
        health.check()?;
        let unsynced = self.log.synced_end().max(self.log.start())..end;
        for part in files.split(unsynced.clone()) {
            health.after_sync(files.open(part.start)?.sync())?;
            let is_new_file = files.within_file(part.start) == 0;
            if is_new_file {
                self.log.sync_folder()?;
            }
        }
        Ok(!unsynced.is_empty())
    }

    /// Tells everyone who waits that the log is synced up to `end`.
    pub(crate) fn announce(self, end: LogOffset) {
        self.log.synced.raise_to(end);
        notify_all(&self.log.on_sync);
    }
}

/// The right to change the log's end.
pub(crate) struct LogWriter<'a> {
    log: &'a Log,
    tail: MutexGuard<'a, Tail>,
}

impl LogWriter<'_> {
    #[inline]
    pub(crate) fn epoch(&self) -> Option<Epoch> {
        self.tail.epoch
    }

    pub(crate) fn set_epoch(&mut self, epoch: Option<Epoch>) {
        self.tail.epoch = epoch;
    }

    #[inline]
    pub(crate) fn refusal(&self) -> Option<&str> {
        self.tail.refusal.as_deref()
    }

    pub(crate) fn set_refusal(&mut self, refusal: Option<String>) {
        self.tail.refusal = refusal;
    }

    pub(crate) fn last_record(&self) -> Option<LastRecord> {
        self.tail.last_record
    }

    #[inline]
    pub(crate) fn set_last_record(&mut self, last: LastRecord) {
        self.tail.last_record = Some(last);
    }

    /// Writes bytes that lie within one file. They are part of the log only after
    /// [`extend_to`](Self::extend_to).
    pub(crate) fn write(&mut self, offset: LogOffset, bytes: &[u8]) -> io::Result<()> {
        let within = self.log.files.within_file(offset);
        let result = self
            .file_at(offset)
            .and_then(|file| file.write(within, bytes));
        if result.is_err() {
            self.tail.is_dirty = true;
        }
        result
    }

    fn file_at(&mut self, offset: LogOffset) -> io::Result<&StoreFile> {
        let files = &self.log.files;
        let start = files.file_start(offset);
        let Tail {
            covered, current, ..
        } = &mut *self.tail;
        current.take_if(|current| current.start != start);
        let current = match current {
            Some(current) => current,
            None => {
                if !covered.contains(&offset) {
                    blocking(|| files.create(offset))?;
                    if covered.is_empty() {
                        covered.start = start;
                    }
                    covered.end = files.file_end(offset);
                }
                current.insert(CurrentFile {
                    start,
                    file: files.open(offset)?,
                })
            }
        };
        Ok(&current.file)
    }

    #[inline]
    pub(crate) fn extend_to(&mut self, end: LogOffset) {
        self.log.end.set(end);
        if !self.tail.withholds {
            self.log.visible.set(end);
        }
    }

    /// Releases the lock, and then wakes those who wait for the log to grow.
    #[inline]
    pub(crate) fn finish_append(self) {
        drop(self.tail);
        notify_all(&self.log.on_append);
    }

    /// Erases whatever a failed write left past the end.
    #[inline]
    pub(crate) fn clear_dirty_tail(&mut self) -> io::Result<()> {
        if self.tail.is_dirty {
            blocking(|| self.erase_past_end())?;
        }
        Ok(())
    }

    /// Makes everything past the end read as zeros, durably. If that fails, the next append retries
    /// it.
    pub(crate) fn erase_past_end(&mut self) -> io::Result<()> {
        let Log {
            files,
            disk,
            health,
            ..
        } = self.log;
        let end = self.log.end();
        self.tail.is_dirty = true;
        self.tail.current = None;
        files.truncate(&mut self.tail.covered, end)?;
        health.after_sync(disk.sync(&files.path(end)))?;
        self.log.sync_folder()?;
        self.tail.is_dirty = false;
        Ok(())
    }

    /// Moves an empty log to the start of any file, which is where a master's log may start.
    pub(crate) fn restart_at(&mut self, offset: LogOffset) -> io::Result<()> {
        self.log
            .files
            .truncate(&mut self.tail.covered, LogOffset::ZERO)?;
        self.tail.current = None;
        self.log.start.set(offset);
        self.log.end.set(offset);
        self.log.synced.set(offset);
        Ok(())
    }

    /// Drops the whole log, so that it is as in a new store.
    pub(crate) fn clear(&mut self) -> io::Result<()> {
        self.log.cut_count.fetch_add(1, Release);
        self.log.visible.set(LogOffset::ZERO);
        self.log.recent_from.set(LogOffset::ZERO);
        self.tail.last_record = None;
        self.restart_at(LogOffset::ZERO)?;
        self.log.sync_folder()
    }

    /// Drops the log from `offset` on. `last_record` is the one before that offset.
    pub(crate) fn truncate(
        &mut self,
        offset: LogOffset,
        last_record: Option<LastRecord>,
    ) -> io::Result<()> {
        self.log.cut_count.fetch_add(1, Release);
        self.log.visible.lower_to(offset);
        self.log.synced.lower_to(offset);
        self.log.end.lower_to(offset);
        self.tail.last_record = last_record;
        self.erase_past_end()
    }
}
