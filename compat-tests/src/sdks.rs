//! Brokers that serve gRPC, and applications on Apache's SDKs for it.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::codes::request;
use crate::paths::repository;
use crate::process::Process;
use crate::servers::{Broker, small_store};
use crate::site::{Kind, Role, Site};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sdk {
    Java,
    Python,
    Node,
}

impl Site {
    /// The command that runs an SDK's driver. `SdkDriver.java` lists what a driver can do.
    pub fn sdk(&self, sdk: Sdk, endpoints: &str) -> Command {
        let prepared = repository().join("target/compat");
        let mut command = match sdk {
            Sdk::Java => return self.java("sdk-5.2", &["SdkDriver", endpoints]),
            Sdk::Python => self.command(prepared.join("python-sdk/bin/python")),
            Sdk::Node => self.command("node"),
        };
        let script = match sdk {
            Sdk::Python => "compat-tests/python/sdk_driver.py",
            _ => "compat-tests/node/sdk-driver.js",
        };
        command.env("NODE_PATH", prepared.join("node-sdk/node_modules"));
        command.arg(repository().join(script)).arg(endpoints);
        command
    }

    /// Starts our broker with gRPC, or Apache's proxy with its broker in the same JVM. The store has small
    /// files.
    pub fn grpc_broker(&self, kind: Kind, name_servers: &str, settings: &str) -> Broker {
        self.full_size_grpc_broker(kind, name_servers, &small_store(kind, settings))
    }

    pub fn full_size_grpc_broker(&self, kind: Kind, name_servers: &str, settings: &str) -> Broker {
        let port = self.port();
        let grpc_port = port - 1;
        if kind == Kind::Ours {
            let settings = format!("grpcServerPort={grpc_port}\n{settings}");
            return self.broker_started_by(port, name_servers, &settings, |file| {
                self.boot(kind, Role::Broker, file)
            });
        }
        let proxy_file = self.path().join(format!("proxy-{port}.json"));
        let proxy_settings = json!({
            "rocketMQClusterName": "DefaultCluster",
            "namesrvAddr": name_servers,
            "grpcServerPort": grpc_port,
            "remotingListenPort": self.port(),
        });
        fs::write(&proxy_file, proxy_settings.to_string()).unwrap();
        self.broker_started_by(port, name_servers, settings, |file| {
            let mut command =
                self.java_server("proxy-5.5.0", "org.apache.rocketmq.proxy.ProxyStartup");
            command
                .args(["-pm", "local", "-bc"])
                .arg(file)
                .arg("-pc")
                .arg(&proxy_file);
            let mut process = Process::spawn("Apache's proxy", &mut command);
            process.wait_for_lines("startup successfully", 1);
            process
        })
    }
}

impl Broker {
    /// Where a broker that was started with gRPC serves it.
    pub fn grpc_address(&self) -> String {
        format!("127.0.0.1:{}", self.port - 1)
    }

    /// `kind` is a value of the attribute `message.type`.
    pub fn create_typed_topic(&self, topic: &str, queues: i32, kind: &str) {
        let attributes = json!({"attributes": format!("+message.type={kind}")});
        self.wire().put_topic(topic, queues, attributes).ok();
    }

    /// `settings` are fields of a group's configuration.
    pub fn create_group(&self, group: &str, settings: Value) {
        let config = crate::merged(json!({"groupName": group}), settings);
        self.wire()
            .call_with_json(request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP, config)
            .ok();
    }
}
