//! Runs the commands of a runbook in `docs/`, and holds them to the output that it shows.
//!
//! A runbook is a section with numbered steps. In a step's `console` blocks, a line that starts with
//! `$` is a command. The lines below it must appear in its output, in their order. There, digits
//! stand for any digits, and `...` for any text. A command must succeed, unless an `error:` is shown.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use regex::Regex;

use crate::paths::{binary, repository};
use crate::process::{Output, Process};
use crate::security::Account;
use crate::site::Site;

struct Shown {
    command: String,
    output: Vec<String>,
}

/// When it is dropped, every step that has commands must have been run.
pub struct Runbook<'a> {
    site: &'a Site,
    title: String,
    name_servers: String,
    /// By number, the steps that have commands.
    steps: BTreeMap<u32, Vec<Shown>>,
    unrun: Vec<u32>,
    /// Words of the page, such as addresses, with what stands for them in this test.
    replacements: Vec<(String, String)>,
}

fn parse_steps(section: &str) -> BTreeMap<u32, Vec<Shown>> {
    let mut steps: BTreeMap<u32, Vec<Shown>> = BTreeMap::new();
    let mut number = 0;
    let mut is_in_block = false;
    for line in section.lines() {
        let text = line.trim();
        if text.starts_with("```") {
            is_in_block = text == "```console";
        } else if !is_in_block {
            let own_number = line
                .split_once(". ")
                .and_then(|(start, _)| start.parse().ok());
            number = own_number.unwrap_or(number);
        } else if let Some(command) = text.strip_prefix("$ ") {
            steps.entry(number).or_default().push(Shown {
                command: command.into(),
                output: Vec::new(),
            });
        } else {
            let shown = steps.get_mut(&number).and_then(|step| step.last_mut());
            shown
                .expect("a block starts with a command")
                .output
                .push(text.into());
        }
    }
    steps
}

fn pattern_of(shown: &str) -> Regex {
    let escaped = regex::escape(shown).replace(r"\.\.\.", ".*");
    let any_digits = Regex::new(r"\d+").unwrap().replace_all(&escaped, r"\d+");
    let any_blanks = Regex::new(" +").unwrap().replace_all(&any_digits, " +");
    Regex::new(&format!("^ *{any_blanks} *$")).unwrap()
}

impl Shown {
    #[track_caller]
    fn check(&self, has_succeeded: bool, output: &str) {
        let command = &self.command;
        let is_to_fail = self.output.iter().any(|line| line.starts_with("error:"));
        assert_eq!(has_succeeded, !is_to_fail, "{command}:\n{output}");
        let mut lines = output.lines();
        for shown in &self.output {
            let pattern = pattern_of(shown);
            let is_found = lines.any(|line| pattern.is_match(line));
            assert!(
                is_found,
                "{command} did not print {shown:?}, but:\n{output}"
            );
        }
    }
}

impl<'a> Runbook<'a> {
    /// The section with this heading. Its commands run in the site's folder.
    pub fn open(site: &'a Site, page: &str, heading: &str, name_servers: &str) -> Self {
        let text = fs::read_to_string(repository().join("docs").join(page)).unwrap();
        let (_, rest) = text
            .split_once(&format!("\n## {heading}\n"))
            .expect(heading);
        let steps = parse_steps(rest.split("\n## ").next().unwrap());
        assert!(!steps.is_empty(), "{heading} has no commands");

        let tools = site.path().join("tools");
        if fs::create_dir(&tools).is_ok() {
            symlink(binary(), tools.join("retrorocket")).unwrap();
            let mqadmin = tools.join("mqadmin");
            fs::write(&mqadmin, "#!/bin/sh\nexec retrorocket admin \"$@\"\n").unwrap();
            fs::set_permissions(mqadmin, fs::Permissions::from_mode(0o755)).unwrap();
        }
        Self {
            site,
            title: format!("{heading} in {page}"),
            name_servers: name_servers.into(),
            unrun: steps.keys().copied().collect(),
            steps,
            replacements: Vec::new(),
        }
    }

    /// From now on, commands have `actual` wherever the page has `shown`.
    pub fn replace(&mut self, shown: &str, actual: &str) {
        self.replacements.retain(|(known, _)| known != shown);
        self.replacements.push((shown.into(), actual.into()));
    }

    /// From now on, `mqadmin` finds this account in `conf/tools.yml`.
    pub fn use_account(&self, account: Account) {
        let text = format!(
            "accessKey: {}\nsecretKey: {}\n",
            account.key, account.secret
        );
        fs::write(self.site.path().join("conf/tools.yml"), text).unwrap();
    }

    /// From now on, the page's `broker.properties` is this file.
    pub fn use_broker_file(&self, file: &Path) {
        let link = self.site.path().join("broker.properties");
        _ = fs::remove_file(&link);
        symlink(file, link).unwrap();
    }

    fn command(&self, shown: &Shown) -> Command {
        let mut line = shown.command.clone();
        for (word, actual) in &self.replacements {
            line = line.replace(word, actual);
        }
        let tools = self.site.path().join("tools");
        let path = format!("{}:{}", tools.display(), std::env::var("PATH").unwrap());
        let mut command = self.site.command("sh");
        command.args(["-c", &format!("exec 2>&1; exec {line}")]);
        command
            .env("PATH", path)
            .env("NAMESRV_ADDR", &self.name_servers);
        command
    }

    /// Runs a step's commands, and returns all that they have printed.
    #[track_caller]
    pub fn run(&mut self, step: u32) -> String {
        self.unrun.retain(|number| *number != step);
        let mut printed = String::new();
        for shown in &self.steps[&step] {
            let output = Output::of(&mut self.command(shown));
            shown.check(output.is_ok(), &output.stdout);
            printed += &output.stdout;
        }
        printed
    }

    /// Starts the one command of a step that goes on beside others.
    pub fn start(&self, step: u32) -> Process {
        let shown = &self.steps[&step][0];
        Process::spawn(&shown.command, &mut self.command(shown))
    }

    /// Waits for the end of such a command, and returns what it has printed.
    #[track_caller]
    pub fn finish(&mut self, step: u32, mut process: Process) -> String {
        self.unrun.retain(|number| *number != step);
        let status = process.wait();
        let printed = process.stdout().join("\n");
        self.steps[&step][0].check(status.success(), &printed);
        printed
    }
}

impl Drop for Runbook<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(
                self.unrun, [0; 0],
                "steps of {} that were not run",
                self.title
            );
        }
    }
}
