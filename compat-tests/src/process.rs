//! Child processes whose output is kept.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

use rustix::process::{Pid, Resource, Signal, getrlimit, kill_process, setrlimit};

use crate::assertions::assert_contains;
use crate::codes::exit_status;
use crate::wait::{wait_for, wait_until};

/// How many of a process's last lines are printed when a test fails.
const LINES_SHOWN_ON_FAILURE: usize = 20;

/// Lets this process and its later children open as many files as the hard limit allows.
pub fn raise_open_file_limit() -> std::io::Result<()> {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    Ok(setrlimit(Resource::Nofile, limit)?)
}

/// What a command that has run to its end left behind.
pub struct Output {
    /// There is no status if a signal ended the command.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Runs a command to its end.
    pub fn of(command: &mut Command) -> Self {
        let output = command
            .stdin(Stdio::null())
            .output()
            .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        Self {
            status: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }

    pub fn is_ok(&self) -> bool {
        self.status == Some(exit_status::SUCCESS)
    }

    /// Asserts that the command succeeded.
    #[track_caller]
    pub fn ok(self) -> Self {
        self.assert_status(exit_status::SUCCESS);
        self
    }

    #[track_caller]
    pub fn assert_status(&self, status: i32) {
        assert_eq!(self.status, Some(status), "{}{}", self.stdout, self.stderr);
    }

    /// Asserts the exit status, and that stderr contains `cause`.
    #[track_caller]
    pub fn assert_failed(&self, status: i32, cause: &str) {
        self.assert_status(status);
        assert_contains(&self.stderr, cause);
    }
}

type Lines = Arc<Mutex<Vec<String>>>;

/// A running process, which is killed when this handle is dropped.
pub struct Process {
    child: Child,
    name: String,
    stdout: Lines,
    stderr: Lines,
    readers: Vec<JoinHandle<()>>,
}

fn keep_lines(stream: impl Read + Send + 'static, lines: Lines) -> JoinHandle<()> {
    std::thread::spawn(move || {
        for line in BufReader::new(stream).split(b'\n').map_while(Result::ok) {
            let line = String::from_utf8_lossy(&line).into_owned();
            lines.lock().unwrap().push(line);
        }
    })
}

/// `thread` is a folder in `/proc/PID/task`.
fn is_running(thread: &Path) -> bool {
    fs::read_to_string(thread.join("stat")).is_ok_and(|stat| !stat.contains(") T "))
}

impl Process {
    pub fn spawn(name: &str, command: &mut Command) -> Self {
        command.stdin(Stdio::piped());
        command.stdout(Stdio::piped());
        command.stderr(Stdio::piped());
        let mut child = command.spawn().unwrap_or_else(|error| {
            panic!("cannot run {command:?}: {error}; see compat-tests/run")
        });
        let stdout = Lines::default();
        let stderr = Lines::default();
        let readers = vec![
            keep_lines(child.stdout.take().unwrap(), stdout.clone()),
            keep_lines(child.stderr.take().unwrap(), stderr.clone()),
        ];
        Self {
            child,
            name: name.into(),
            stdout,
            stderr,
            readers,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> Vec<String> {
        self.stdout.lock().unwrap().clone()
    }

    pub fn stderr(&self) -> String {
        self.stderr.lock().unwrap().join("\n")
    }

    /// Writes to the process's stdin.
    pub fn write_line(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    /// Waits until stderr contains `text`.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        self.wait_for_logs(text, 1);
    }

    /// Waits until stderr contains `text` this many times.
    #[track_caller]
    pub fn wait_for_logs(&self, text: &str, count: usize) {
        wait_until(&format!("{text:?} in the log of {}", self.name), || {
            self.stderr().matches(text).count() >= count
        });
    }

    /// Waits until `count` lines of stdout contain `text`. The process must not end before that.
    #[track_caller]
    pub fn wait_for_lines(&mut self, text: &str, count: usize) {
        wait_until(&format!("{text:?} from {}", self.name), || {
            // The end is checked first, so that lines printed just before it are counted.
            let has_ended = self.has_ended();
            if self.count_lines(text) >= count {
                return true;
            }
            assert!(!has_ended, "{} ended before it printed {text:?}", self.name);
            false
        });
    }

    fn count_lines(&self, text: &str) -> usize {
        let lines = self.stdout.lock().unwrap();
        lines.iter().filter(|line| line.contains(text)).count()
    }

    /// Whether the process has exited, and all its output has been read.
    pub(crate) fn has_ended(&mut self) -> bool {
        let has_exited = self.child.try_wait().unwrap().is_some();
        has_exited && self.readers.iter().all(JoinHandle::is_finished)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        if signal == Signal::STOP {
            // The signal takes a moment to reach every thread.
            wait_until("every thread to stop", || {
                !self.threads().iter().any(|thread| is_running(thread))
            });
        }
    }

    /// Waits for the process to exit, and for all its output.
    pub fn wait(&mut self) -> ExitStatus {
        let status = wait_for(&format!("the end of {}", self.name), || {
            self.child.try_wait().unwrap()
        });
        for reader in self.readers.drain(..) {
            reader.join().unwrap();
        }
        status
    }

    /// Sends SIGTERM, and waits for the process to exit.
    pub fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait()
    }

    /// Does what Ctrl-C does.
    pub fn interrupt(&self) {
        self.signal(Signal::INT);
    }

    /// Sends SIGKILL, unless the process has already ended.
    pub fn kill(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }

    /// The folders in `/proc/PID/task`.
    pub fn threads(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(format!("/proc/{}/task", self.id())).unwrap();
        entries.flatten().map(|entry| entry.path()).collect()
    }

    /// A figure from `/proc/PID/status`, in KiB.
    pub fn memory_kib(&self, key: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(key)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse().unwrap()
    }

    /// The way from outside to an absolute path in this process's mount namespace.
    pub fn path_inside(&self, path: &Path) -> PathBuf {
        format!("/proc/{}/root{}", self.id(), path.display()).into()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if !std::thread::panicking() {
            return;
        }
        for lines in [&self.stdout, &self.stderr] {
            let lines = lines.lock().unwrap_or_else(PoisonError::into_inner);
            let first = lines.len().saturating_sub(LINES_SHOWN_ON_FAILURE);
            for line in &lines[first..] {
                eprintln!("{}| {line:.300}", self.name);
            }
        }
    }
}
