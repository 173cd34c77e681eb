//! A real Chromium, steered through its debugging protocol. It can reach nothing but loopback.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};

use serde_json::{Value, json};

use crate::site::Site;
use crate::wait::{PATIENCE, wait_until};

const PROGRAMS: [&str; 3] = ["chromium", "chromium-browser", "google-chrome"];
/// The browser reads the protocol from descriptor 3, and writes it to descriptor 4.
const REDIRECTION: &str = r#"exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#;
const OPTIONS: [&str; 10] = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-sync",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--user-data-dir=browser",
];

/// One tab, which shows the pages of one server.
pub struct Browser {
    child: Child,
    messages: Receiver<Value>,
    last_id: u64,
    session: Value,
    origin: String,
}

impl Browser {
    /// `zone` is the browser's time zone, such as `Asia/Shanghai`.
    pub fn start(site: &Site, address: &str, zone: &str) -> Self {
        let is_installed = |name: &&str| site.command(name).arg("--version").output().is_ok();
        let program = PROGRAMS
            .into_iter()
            .find(is_installed)
            .expect("install chromium");
        let mut command = site.command("sh");
        command
            .args(["-c", REDIRECTION, "sh", program])
            .args(OPTIONS);
        if rustix::process::geteuid().is_root() {
            command.arg("--no-sandbox");
        }
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let (sender, messages) = mpsc::channel();
        std::thread::spawn(move || {
            for message in output.split(0).map_while(Result::ok) {
                _ = sender.send(serde_json::from_slice(&message).unwrap());
            }
        });

        let mut browser = Self {
            child,
            messages,
            last_id: 0,
            session: Value::Null,
            origin: format!("http://{address}"),
        };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let target = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session = browser.call("Target.attachToTarget", target)["sessionId"].take();
        browser.call("Emulation.setTimezoneOverride", json!({"timezoneId": zone}));
        browser.set_width(1280);
        browser
    }

    /// Returns null for a command that fails, as one does when its page is being replaced.
    fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.last_id += 1;
        let mut command = json!({"id": self.last_id, "method": method, "params": parameters});
        if !self.session.is_null() {
            command["sessionId"] = self.session.clone();
        }
        write!(self.child.stdin.as_mut().unwrap(), "{command}\0").unwrap();
        loop {
            let mut message = self
                .messages
                .recv_timeout(PATIENCE)
                .expect("the browser answers");
            if message["id"] == self.last_id {
                return message["result"].take();
            }
        }
    }

    pub fn set_width(&mut self, pixels: u32) {
        let screen =
            json!({"width": pixels, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", screen);
    }

    /// The value of a JavaScript expression.
    #[track_caller]
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let parameters =
            json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let mut result = self.call("Runtime.evaluate", parameters);
        assert!(
            result["exceptionDetails"].is_null(),
            "{expression}: {result}"
        );
        result["result"]["value"].take()
    }

    /// Runs a script that leaves the page, and returns the text of the one that it ends up at.
    #[track_caller]
    pub fn navigate_by(&mut self, script: &str) -> String {
        self.evaluate(&format!("window.isLeft = true; {script}; null"));
        let has_arrived = "!window.isLeft && document.readyState == 'complete' \
                           && !document.querySelector('meta[http-equiv=refresh]')";
        wait_until(script, || self.evaluate(has_arrived) == true);
        self.text()
    }

    /// What a user can read on the page.
    pub fn text(&mut self) -> String {
        let text = self.evaluate("document.body.innerText");
        text.as_str().unwrap_or_default().into()
    }

    #[track_caller]
    pub fn open(&mut self, path: &str) -> String {
        let url = json!(format!("{}{path}", self.origin));
        self.navigate_by(&format!("location.href = {url}"))
    }

    /// An expression for the first visible link, button or folded form with this text.
    pub fn control(text: &str) -> String {
        format!(
            "[...document.querySelectorAll('a, button, summary')]\
             .find(control => control.checkVisibility() && control.textContent == {})",
            json!(text)
        )
    }

    #[track_caller]
    pub fn click(&mut self, text: &str) -> String {
        self.navigate_by(&format!("{}.click()", Self::control(text)))
    }

    /// Unfolds the form with this title, fills in these fields, and submits it.
    #[track_caller]
    pub fn submit(&mut self, title: &str, fields: &[(&str, &str)]) -> String {
        let summary = Self::control(title);
        self.evaluate(&format!("{summary}.click()"));
        for (name, value) in fields {
            let field = format!("{summary}.nextElementSibling.elements[{}]", json!(name));
            self.evaluate(&format!("{field}.value = {}", json!(value)));
        }
        self.click("Continue")
    }
}

impl Drop for Browser {
    /// The browser ends with its pipe, and takes its helper processes along.
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        _ = self.child.wait();
    }
}
