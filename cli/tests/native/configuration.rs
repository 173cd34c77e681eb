//! `.properties` files as people write them, and the manual's tables of settings.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use retrorocket_broker::BrokerSettings;
use retrorocket_compat_tests::{Output, Site, assert_contains, exit_status, repository};
use retrorocket_namesrv::NameServerSettings;
use retrorocket_service::settings::{Settings, file};

/// Has a server print the settings that a file with this content gives it.
fn print_settings(server: &str, content: &[u8]) -> Output {
    let site = Site::default();
    fs::write(site.path().join("f"), content).unwrap();
    Output::of(&mut site.retrorocket(&[server, "-c", "f", "-p"]))
}

fn printed_values(output: &Output) -> HashMap<String, String> {
    let lines = file::parse(output.stdout.as_bytes()).unwrap();
    lines
        .into_iter()
        .map(|line| (line.key, line.value))
        .collect()
}

fn paths_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

/// Checks one line of a sample's `.expect` file: `warn: KEY`, `error: KEY` or `KEY=VALUE`.
fn check_expectation(sample: &str, expectation: &str, output: &Output) {
    let context = format!("{sample}: {expectation}: {}", output.stderr);
    if let Some(key) = expectation.strip_prefix("warn: ") {
        assert!(output.is_ok(), "{context}");
        assert!(
            output.stderr.contains(&format!("warning: {key}:")),
            "{context}"
        );
    } else if let Some(key) = expectation.strip_prefix("error: ") {
        assert_eq!(output.status, Some(exit_status::CANNOT_LOAD), "{context}");
        assert!(output.stderr.contains(key), "{context}");
    } else {
        let (key, value) = expectation.split_once('=').expect(&context);
        let values = printed_values(output);
        assert_eq!(
            values.get(key).map(String::as_str),
            Some(value),
            "{context}"
        );
    }
}

#[test]
fn each_sample_gives_what_is_expected() {
    let mut samples = paths_in(&repository().join("cli/tests/fixtures/properties"));
    samples.retain(|path| {
        let extension = path.extension().unwrap_or_default();
        extension == "conf" || extension == "properties"
    });
    assert_eq!(samples.len(), 15);

    for path in samples {
        let name = path.file_name().unwrap().to_string_lossy();
        let (server, _) = name.split_once('-').unwrap();
        let output = print_settings(server, &fs::read(&path).unwrap());
        let expectations = fs::read_to_string(path.with_extension("expect")).unwrap();
        assert!(!expectations.is_empty(), "nothing is expected of {name}");
        for expectation in expectations.lines() {
            check_expectation(&name, expectation, &output);
        }
    }
}

#[test]
fn one_value_is_read_from_many_spellings() {
    let utf_16: Vec<u8> = "\u{FEFF}brokerName=甲😀\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for content in [
        "brokerName=甲😀".as_bytes(),
        "# D:\\users\nbrokerName : 甲😀\r".as_bytes(),
        "brokerName=\\u7532\\uD83D\\uDE00".as_bytes(),
        "\u{FEFF}brokerName=\"甲😀\" // 名".as_bytes(),
        "brokerName=甲\\\n  😀\u{A0}\n\u{1A}".as_bytes(),
        "brokerName=old\n\tbrokerName 甲😀\u{3000}# note".as_bytes(),
        &utf_16,
    ] {
        let values = printed_values(&print_settings("broker", content));
        let spelling = String::from_utf8_lossy(content);
        assert_eq!(values["brokerName"], "甲😀", "{spelling:?}");
    }
}

#[test]
fn a_misspelled_key_gets_a_suggestion() {
    let output = print_settings("broker", b"flushDiskTyp=SYNC_FLUSH");
    assert_contains(&output.stderr, "did you mean flushDiskType?");
}

#[test]
fn the_shipped_samples_raise_no_warning() {
    let conf = repository().join("conf");
    let mut files = vec![
        conf.join("broker.properties"),
        conf.join("container.properties"),
        conf.join("namesrv.properties"),
    ];
    for path in paths_in(&conf) {
        if path.is_dir() {
            files.extend(paths_in(&path));
        }
    }
    files.retain(|path| path.extension().is_some_and(|end| end == "properties"));
    assert!(files.len() > 10);

    for path in files {
        let server = match path.file_stem().unwrap().to_str().unwrap() {
            "container" => "standalone",
            name if name.ends_with("namesrv") => "namesrv",
            _ => "broker",
        };
        let output = print_settings(server, &fs::read(&path).unwrap());
        assert!(output.is_ok(), "{path:?}: {}", output.stderr);
        // A sample cannot know its host's address, so that one warning is allowed.
        for warning in output.stderr.lines() {
            assert!(
                warning.contains("brokerIP1: not set"),
                "{path:?}: {warning}"
            );
        }
    }
}

/// With `RETROROCKET_UPDATE_DOCS` set, this test writes the tables into the manual instead.
#[test]
fn the_manual_has_the_declared_settings() {
    let path = repository().join("docs/configuration.md");
    let page = fs::read_to_string(&path).unwrap();
    let (prose, _) = page.split_once("## Broker\n").unwrap();
    let expected = format!(
        "{prose}## Broker\n\n{}\n## Name server\n\n{}\n## TLS\n\n{}",
        BrokerSettings::reference(),
        NameServerSettings::reference(),
        retrorocket_service::tls::TlsSettings::reference()
    );
    if std::env::var_os("RETROROCKET_UPDATE_DOCS").is_some() {
        fs::write(path, expected).unwrap();
        return;
    }
    assert!(
        page == expected,
        "docs/configuration.md is out of date; run this test with RETROROCKET_UPDATE_DOCS=1"
    );
}
