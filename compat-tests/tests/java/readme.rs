//! The README's first message, from the command line, from Java and from Rust.

use std::fs;

use retrorocket_compat_tests::{
    BOOT_LINE, Process, Runbook, Site, assert_contains, binary, repository,
};

#[test]
fn each_example_sends_a_message_and_receives_it() {
    let site = Site::default();
    let name_server = site.address();
    let mut command = site.retrorocket(&[
        "standalone",
        "-n",
        &name_server,
        "diskSpaceWarningLevelRatio=100",
    ]);
    for key in ["listenPort", "grpcServerPort", "metricsPromExporterPort"] {
        command.arg(format!("{key}={}", site.port()));
    }
    let mut server = Process::spawn("standalone", &mut command);
    server.wait_for_lines(BOOT_LINE, 2);

    let mut runbook = Runbook::open(&site, "../README.md", "A first message", &name_server);
    // Cargo has built the example already, and would build it again with other features.
    let example = binary().with_file_name("examples/hello");
    runbook.replace("cargo run -q --example hello", example.to_str().unwrap());
    let project = repository().join("client/java/example");
    runbook.replace("client/java/example", &format!("'{}'", project.display()));
    for step in 1..=3 {
        runbook.run(step);
    }
}

#[test]
fn the_lines_that_are_shown_are_those_of_the_examples() {
    let read = |path: &str| fs::read_to_string(repository().join(path)).unwrap();
    let readme = read("README.md");
    for (fence, example) in [
        ("```java\n", "client/java/example/src/Hello.java"),
        ("```rust\n", "client/examples/hello.rs"),
    ] {
        let (_, rest) = readme.split_once(fence).unwrap();
        let (shown, _) = rest.split_once("```").unwrap();
        for line in shown.lines() {
            assert_contains(&read(example), line.trim());
        }
    }
}
