//! The programs that run beside the servers: `mqadmin`, the store tools, the console and the
//! original's filter server.

use std::fs;
use std::process::Command;

use retrorocket_remoting::bodies::Route;

use crate::process::{Output, Process};
use crate::security::Account;
use crate::servers::{Broker, NameServer};
use crate::site::{Kind, Site};
use crate::wait::{wait_for, wait_until};

/// A process, and the address at which it listens.
pub struct Service {
    pub address: String,
    pub process: Process,
}

impl Site {
    /// A command for our `mqadmin` or the original's. `line` is split at blanks.
    pub fn admin_command(&self, kind: Kind, name_servers: &str, line: &str) -> Command {
        let mut command = match kind {
            Kind::Ours => self.retrorocket(&["admin"]),
            Kind::Java => self.java(
                "original",
                &["com.alibaba.rocketmq.tools.command.MQAdminStartup"],
            ),
            Kind::Apache | Kind::Apache4 => {
                panic!("later releases of mqadmin run through Tools.java")
            }
        };
        command.args(line.split(' ')).args(["-n", name_servers]);
        command
    }

    /// Runs our `mqadmin`, which must succeed, and returns its stdout.
    #[track_caller]
    pub fn admin(&self, name_servers: &str, line: &str) -> String {
        let output = self.run_admin(name_servers, line);
        assert!(output.is_ok(), "{line}: {}{}", output.stdout, output.stderr);
        output.stdout
    }

    /// Runs our `mqadmin`, which may fail.
    pub fn run_admin(&self, name_servers: &str, line: &str) -> Output {
        Output::of(&mut self.admin_command(Kind::Ours, name_servers, line))
    }

    /// Runs our `mqadmin` with an account. It may fail.
    pub fn admin_as(&self, account: Account, name_servers: &str, line: &str) -> Output {
        Output::of(account.give_to(&mut self.admin_command(Kind::Ours, name_servers, line)))
    }

    /// Runs our `mqadmin` again and again until it succeeds.
    #[track_caller]
    pub fn retry_admin(&self, name_servers: &str, line: &str) {
        wait_until(line, || self.run_admin(name_servers, line).is_ok());
    }

    /// Runs the original's `mqadmin`.
    pub fn run_java_admin(&self, name_servers: &str, line: &str) -> Output {
        Output::of(&mut self.admin_command(Kind::Java, name_servers, line))
    }

    /// Runs `retrorocket store TOOL` on a broker's store. `tool` is split at blanks.
    pub fn run_store_tool(&self, broker: &Broker, tool: &str) -> Output {
        let mut command = self.retrorocket(&["store"]);
        Output::of(command.args(tool.split(' ')).arg("-c").arg(&broker.file))
    }

    pub fn start_console(&self, name_servers: &str, options: &[&str]) -> Service {
        let address = self.address();
        let mut command = self.retrorocket(&["console", "-n", name_servers, "--listen", &address]);
        let mut process = Process::spawn("console", command.args(options));
        process.wait_for_lines("console is at", 1);
        Service { address, process }
    }

    /// Starts the original's filter server, and waits until it is in the broker's routes.
    pub fn start_filter_server(&self, name_server: &NameServer, broker: &Broker) -> Service {
        let file = self.path().join("filtersrv.properties");
        let settings = format!(
            "connectWhichBroker={}\nfilterServerIP=127.0.0.1\nnamesrvAddr={}\n",
            broker.address, name_server.address
        );
        fs::write(&file, settings).unwrap();
        let class = "com.alibaba.rocketmq.filtersrv.FiltersrvStartup";
        let mut command = self.java_server("original", class);
        command.arg("-c").arg(file);
        let mut process = Process::spawn("filter server", &mut command);

        let address = wait_for("the filter server to be listed", || {
            // It exits if its first registration takes 3 s, which a new JVM on a busy machine can
            // spend on loading classes. The original's broker would start another one too.
            if process.has_ended() {
                process = Process::spawn("filter server", &mut command);
            }
            let printed = process.stdout();
            let address = printed
                .iter()
                .find_map(|line| line.strip_prefix("The Filter Server boot success, "))?;
            let route: Route = name_server.wire().get_route("TBW102").json();
            let mut listed = route.filter_server_table.into_values().flatten();
            listed.find(|listed| listed == address)
        });
        Service { address, process }
    }
}
