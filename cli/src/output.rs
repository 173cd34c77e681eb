//! Where a command's results go: to stdout, as text or as JSON.
//!
//! A command writes each result twice, with `writeln!` and with [`Output::json`]. The output keeps
//! the form that was asked for and drops the other.

use std::fmt;
use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use serde::Serialize;

pub(crate) enum Output {
    Text,
    Json,
}

impl Output {
    pub(crate) fn from_json_flag(is_json: bool) -> Self {
        if is_json { Self::Json } else { Self::Text }
    }

    pub(crate) fn is_json(&self) -> bool {
        matches!(self, Self::Json)
    }

    /// Writes text. `write!` and `writeln!` call this.
    pub(crate) fn write_fmt(&self, text: fmt::Arguments<'_>) -> io::Result<()> {
        if self.is_json() {
            return Ok(());
        }
        print(text.to_string())
    }

    /// Writes a value as one line of JSON.
    pub(crate) fn json(&self, value: &impl Serialize) -> Result<()> {
        if self.is_json() {
            writeln!(io::stdout(), "{}", serde_json::to_string(value)?)?;
        }
        Ok(())
    }
}

fn print(mut text: String) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    // Bodies, keys and client ids are other people's text, and must not control a terminal.
    if stdout.is_terminal() {
        text = text.replace(is_terminal_control, "\u{FFFD}");
    }
    stdout.write_all(text.as_bytes())?;
    stdout.flush()
}

fn is_terminal_control(character: char) -> bool {
    character.is_control() && !matches!(character, '\n' | '\t' | '\r')
}
