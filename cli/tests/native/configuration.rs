//! `.properties` files as people write them, and the manual's tables of settings.

use std::collections::HashMap;
use std::fs;

use retrorocket_broker::BrokerSettings;
use retrorocket_compat_tests::{Process, Site, repository};
use retrorocket_namesrv::NameServerSettings;
use retrorocket_service::settings::{Settings, file};

/// The exit status, the values in effect, and stderr.
fn print(role: &str, content: &[u8]) -> (Option<i32>, HashMap<String, String>, String) {
    let site = Site::default();
    fs::write(site.path().join("f"), content).unwrap();
    let (status, stdout, stderr) = Process::run(&mut site.retrorocket(&[role, "-c", "f", "-p"]));
    (
        status,
        file::parse(stdout.as_bytes())
            .unwrap()
            .into_iter()
            .map(|line| (line.key, line.value))
            .collect(),
        stderr,
    )
}

#[test]
fn each_sample_gives_what_is_expected() {
    let samples = fs::read_dir(repository().join("cli/tests/fixtures/properties"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let samples: Vec<_> = samples
        .filter(|path| {
            path.extension()
                .is_some_and(|it| it == "conf" || it == "properties")
        })
        .collect();
    assert_eq!(samples.len(), 15);
    for path in samples {
        let name = path.file_name().unwrap().to_string_lossy();
        let (status, values, stderr) =
            print(name.split('-').next().unwrap(), &fs::read(&path).unwrap());
        for expected in fs::read_to_string(path.with_extension("expect"))
            .unwrap()
            .lines()
        {
            match (expected.split_once(": "), expected.split_once('=')) {
                (Some(("warn", key)), _) => assert!(
                    status == Some(0) && stderr.contains(&format!("warning: {key}:")),
                    "{name}: {key}: {stderr}"
                ),
                (Some(("error", key)), _) => {
                    assert!(
                        status == Some(253) && stderr.contains(key),
                        "{name}: {key}: {stderr}"
                    )
                }
                (_, Some((key, value))) => {
                    assert_eq!(
                        values.get(key).map(String::as_str),
                        Some(value),
                        "{name}: {key}: {stderr}"
                    )
                }
                _ => panic!("{name}: {expected}"),
            }
        }
    }
}

#[test]
fn one_value_in_many_spellings() {
    let utf_16: Vec<u8> = "\u{FEFF}brokerName=甲😀\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let spellings = [
        "brokerName=甲😀",
        "# D:\\users\nbrokerName : 甲😀\r",
        "brokerName=\\u7532\\uD83D\\uDE00",
        "\u{FEFF}brokerName=\"甲😀\" // 名",
        "brokerName=甲\\\n  😀\u{A0}\n\u{1A}",
        "brokerName=old\n\tbrokerName 甲😀\u{3000}# note",
    ];
    for content in spellings
        .map(str::as_bytes)
        .into_iter()
        .chain([&utf_16[..]])
    {
        assert_eq!(
            print("broker", content).1["brokerName"],
            "甲😀",
            "{:?}",
            String::from_utf8_lossy(content)
        );
    }
    assert!(
        print("broker", b"flushDiskTyp=SYNC_FLUSH")
            .2
            .contains("did you mean flushDiskType?")
    );
}

#[test]
fn the_shipped_samples_raise_no_warning() {
    let folders = fs::read_dir(repository().join("conf"))
        .unwrap()
        .flat_map(|entry| fs::read_dir(entry.unwrap().path()).into_iter().flatten());
    let files: Vec<_> = folders
        .map(|entry| entry.unwrap().path())
        .chain(
            ["broker", "container", "namesrv"]
                .map(|name| repository().join(format!("conf/{name}.properties"))),
        )
        .collect();
    assert!(files.len() > 10);
    for path in files {
        let role = match path.file_stem().unwrap().to_str().unwrap() {
            "container" => "standalone",
            name if name.ends_with("namesrv") => "namesrv",
            _ => "broker",
        };
        let (status, _, stderr) = print(role, &fs::read(&path).unwrap());
        assert!(
            status == Some(0)
                && stderr
                    .lines()
                    .all(|line| line.contains("brokerIP1: not set")),
            "{path:?}: {stderr}"
        );
    }
}

/// With `RETROROCKET_UPDATE_DOCS` set, writes them instead.
#[test]
fn the_manual_has_the_declared_settings() {
    let path = repository().join("docs/configuration.md");
    let page = fs::read_to_string(&path).unwrap();
    let (prose, _) = page.split_once("## Broker\n").unwrap();
    let expected = format!(
        "{prose}## Broker\n\n{}\n## Name server\n\n{}",
        BrokerSettings::reference(),
        NameServerSettings::reference()
    );
    if std::env::var_os("RETROROCKET_UPDATE_DOCS").is_some() {
        return fs::write(path, expected).unwrap();
    }
    assert!(
        page == expected,
        "docs/configuration.md is out of date; run this test with RETROROCKET_UPDATE_DOCS=1"
    );
}
