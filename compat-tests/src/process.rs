//! A child process whose output is kept, and which dies with its handle.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use rustix::process::{Pid, Signal, kill_process};

use crate::wait_for;

type Lines = Arc<Mutex<Vec<String>>>;

pub struct Process {
    child: Child,
    name: String,
    stdout: Lines,
    stderr: Lines,
    readers: Vec<JoinHandle<()>>,
}

fn keep_lines(stream: impl Read + Send + 'static, lines: &Lines) -> JoinHandle<()> {
    let lines = lines.clone();
    std::thread::spawn(move || {
        for line in BufReader::new(stream).split(b'\n').map_while(Result::ok) {
            lines
                .lock()
                .unwrap()
                .push(String::from_utf8_lossy(&line).into_owned());
        }
    })
}

impl Process {
    pub fn spawn(name: &str, command: &mut Command) -> Self {
        let spawned = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn();
        let mut child = spawned.unwrap_or_else(|error| {
            panic!("cannot run {command:?}: {error}; see compat-tests/run")
        });
        let (stdout, stderr) = Default::default();
        let readers = vec![
            keep_lines(child.stdout.take().unwrap(), &stdout),
            keep_lines(child.stderr.take().unwrap(), &stderr),
        ];
        Self {
            child,
            name: name.into(),
            stdout,
            stderr,
            readers,
        }
    }

    /// Runs a command to its end.
    pub fn run(command: &mut Command) -> (Option<i32>, String, String) {
        let output = command
            .stdin(Stdio::null())
            .output()
            .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        (
            output.status.code(),
            String::from_utf8_lossy(&output.stdout).into(),
            String::from_utf8_lossy(&output.stderr).into(),
        )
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

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        crate::wait_until(&format!("{text:?} in the log of {}", self.name), || {
            self.stderr().contains(text)
        });
    }

    pub fn say(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    /// Waits until this many lines of stdout hold `text`. The process must stay alive until then.
    #[track_caller]
    pub fn wait_for_lines(&mut self, text: &str, count: usize) {
        wait_for(&format!("{text:?} from {}", self.name), || {
            let has_ended = self.child.try_wait().unwrap().is_some()
                && self.readers.iter().all(JoinHandle::is_finished);
            let is_there = self
                .stdout
                .lock()
                .unwrap()
                .iter()
                .filter(|line| line.contains(text))
                .count()
                >= count;
            assert!(
                is_there || !has_ended,
                "{} ended before it printed {text:?}",
                self.name
            );
            is_there.then_some(())
        });
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        // A stop takes a moment to reach every thread.
        let is_running = |thread: std::fs::DirEntry| {
            std::fs::read_to_string(thread.path().join("stat"))
                .is_ok_and(|stat| !stat.contains(") T "))
        };
        let threads = || {
            std::fs::read_dir(format!("/proc/{}/task", self.id()))
                .unwrap()
                .flatten()
        };
        crate::wait_until("the stop", || {
            signal != Signal::STOP || !threads().any(is_running)
        });
    }

    pub fn wait(&mut self) -> ExitStatus {
        let status = wait_for(&format!("the end of {}", self.name), || {
            self.child.try_wait().unwrap()
        });
        self.readers
            .drain(..)
            .for_each(|reader| reader.join().unwrap());
        status
    }

    pub fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait()
    }

    pub fn kill(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }

    /// A figure from `/proc/PID/status`, in KiB.
    pub fn memory_kib(&self, key: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(key)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            for lines in [&self.stdout, &self.stderr] {
                let lines = lines
                    .lock()
                    .unwrap_or_else(|poisoned| poisoned.into_inner());
                lines[lines.len().saturating_sub(20)..]
                    .iter()
                    .for_each(|line| eprintln!("{}| {line:.300}", self.name));
            }
        }
    }
}
