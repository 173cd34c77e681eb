//! The calls that return tuples or take bare codes, for the callers that have yet to move off them.

use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::site::Role;
use crate::{Answer, Broker, Kind, NameServer, Output, Process, Site, Wire};

pub fn http(address: &str, path: &str, headers: &[&str], form: Option<&str>) -> (u16, String) {
    let response = match form {
        Some(form) => crate::http::post(address, path, headers, form),
        None => crate::http::get_with(address, path, headers),
    };
    (response.status, format!("\r\n\r\n{}", response.body))
}

impl Process {
    pub fn run(command: &mut Command) -> (Option<i32>, String, String) {
        let output = Output::of(command);
        (output.status, output.stdout, output.stderr)
    }

    pub fn say(&mut self, line: &str) {
        self.write_line(line);
    }
}

impl Site {
    pub fn try_admin(&self, name_servers: &str, line: &str) -> (Option<i32>, String, String) {
        let output = self.run_admin(name_servers, line);
        (output.status, output.stdout, output.stderr)
    }

    pub fn console(&self, name_servers: &str, options: &[&str]) -> (Process, String) {
        let console = self.start_console(name_servers, options);
        (console.process, console.address)
    }

    pub fn filter_server(&self, name_server: &NameServer, broker: &Broker) -> (Process, String) {
        let server = self.start_filter_server(name_server, broker);
        (server.process, server.address)
    }

    pub fn launch(&self, kind: Kind, _role: &str, file: &Path) -> Process {
        self.spawn_server(kind, Role::Broker, file)
    }
}

impl Wire {
    pub fn read(&mut self) -> std::io::Result<(bool, Answer)> {
        self.read_frame().map(|frame| (frame.is_response, frame))
    }

    pub fn ask(&mut self, code: i32, fields: serde_json::Value, body: &[u8]) -> i32 {
        self.start_call(code, fields, body)
    }

    pub fn offset(&mut self, code: i32, topic: &str) -> i64 {
        self.queue_offset(code, topic)
    }

    pub fn decide(&mut self, log_offset: i64, decision: i32) -> Answer {
        self.end_transaction(log_offset, decision, json!({"msgId": "unused"}))
    }
}
