//! The console's actions and guards, over plain HTTP.

use retrorocket_compat_tests::{Kind, Process, Site, Wire, http, wait_until};
use rustix::process::Signal;

fn secret(address: &str) -> String {
    let page = http(address, "/topics", &[], None).1;
    page.split("name=\"secret\" value=\"").nth(1).unwrap()[..32].into()
}

#[test]
fn each_action_is_asked_about_and_then_done() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let ((_console, address), mut wire) = (site.console(&name_server.address, &[]), broker.wire());
    let secret = secret(&address);
    let act = |form: &str, is_done: &mut dyn FnMut() -> bool| {
        let (status, page) = http(
            &address,
            "/action",
            &[],
            Some(&format!("secret={secret}&{form}")),
        );
        assert!(
            status == 200 && page.contains("Are you sure?") && !is_done(),
            "{form}: {page}"
        );
        let page = http(
            &address,
            "/action",
            &[],
            Some(&format!("secret={secret}&confirmed=yes&{form}")),
        )
        .1;
        assert!(page.contains("<h1>Done"), "{form}: {page}");
        wait_until(form, is_done);
    };
    act(
        "action=createTopic&topic=T&queues=1&cluster=DefaultCluster",
        &mut || !name_server.wire().routed("T").is_empty(),
    );
    act(
        "action=send&topic=T&tag=A&keys=k&body=--help+%E4%BD%A0",
        &mut || wire.read_all("T") == ["--help 你"],
    );
    wire.commit("readers", "T", 1);
    wire.send_back(0, -1).ok();
    name_server
        .wire()
        .await_route("%DLQ%readers", &["broker-a:0"]);
    assert!(
        http(&address, "/dead-letters?name=readers", &[], None)
            .1
            .contains("--help 你")
    );
    act(
        "action=reset&group=readers&topic=T&time=2001-02-03T04:05",
        &mut || wire.committed("readers", "T") == 0,
    );
    act("action=resend&group=readers", &mut || {
        wire.offset(30, "%RETRY%readers") == 1
    });
    act("action=deleteTopic&topic=T", &mut || {
        wire.pull("T", 0).code == 17
    });
}

#[test]
fn other_sites_and_strangers_are_kept_out() {
    let site = Site::default();
    let (name_server, _broker) = site.single(Kind::Ours, "");
    let (_console, address) = site.console(&name_server.address, &[]);
    let form = format!("secret={}&action=send&topic=T&body=x", secret(&address));
    assert_eq!(http(&address, "/action", &[], Some(&form)).0, 200);
    assert_eq!(
        http(
            &address,
            "/action",
            &["Sec-Fetch-Site: cross-site"],
            Some(&form)
        )
        .0,
        403
    );
    assert_eq!(
        http(
            &address,
            "/action",
            &[],
            Some(&form.replace("secret=", "secret=0"))
        )
        .0,
        403
    );
    assert_eq!(
        ["127.0.0.1.example", "localhost:1"].map(|host| http(
            &address,
            "/",
            &[&format!("Host: {host}")],
            None
        )
        .0),
        [403, 200]
    );
    let foreign = format!("/message?id=7F000001{:08X}{:016}", site.port(), 0);
    assert!(
        http(&address, &foreign, &[], None)
            .1
            .contains("not a registered broker")
    );

    let (_read_only, address) = site.console(&name_server.address, &["--read-only"]);
    assert!(!http(&address, "/topics", &[], None).1.contains("/action"));
    assert!(
        http(&address, "/action", &[], Some(&form))
            .1
            .contains("read-only")
    );

    let (status, _, stderr) = Process::run(&mut site.retrorocket(&[
        "console",
        "-n",
        &name_server.address,
        "--listen",
        "0.0.0.0:0",
    ]));
    assert!(
        status == Some(1) && stderr.contains("RETROROCKET_CONSOLE_TOKEN"),
        "{stderr}"
    );
    let address = format!("127.0.0.1:{}", site.port());
    let mut command =
        site.retrorocket(&["console", "-n", &name_server.address, "--listen", &address]);
    let mut guarded = Process::spawn(
        "console",
        command.env("RETROROCKET_CONSOLE_TOKEN", "a long password"),
    );
    guarded.wait_for_lines("console is at", 1);
    let logins = [
        "Accept: */*",
        "Authorization: Basic eDp3cm9uZw==",
        "Authorization: Basic eDphIGxvbmcgcGFzc3dvcmQ=",
    ];
    assert_eq!(
        logins.map(|login| http(&address, "/", &[login, "Host: console.example"], None).0),
        [401, 401, 200]
    );
}

#[test]
fn long_lists_are_paged_and_a_dead_broker_blanks_no_page() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let frozen = site.broker(Kind::Ours, &name_server.address, "brokerName=broker-b");
    (100..160).for_each(|number| broker.wire().create_topic(&format!("Many{number}"), 1));
    name_server.wire().await_route("Many159", &["broker-a:0"]);
    let (_console, address) = site.console(&name_server.address, &[]);
    let listed = |query: &str| {
        http(&address, &format!("/topics?{query}"), &[], None)
            .1
            .matches("name=Many")
            .count()
    };
    assert_eq!(
        [
            listed("search=many"),
            listed("search=many&page=2"),
            listed("search=y15")
        ],
        [50, 10, 10]
    );

    let mut wire = broker.wire();
    let burst: Vec<u8> = (0..120)
        .flat_map(|_| {
            wire.frame(
                310,
                0,
                &Wire::send_fields("Many100", "", serde_json::Value::Null),
                b"x",
            )
        })
        .collect();
    std::io::Write::write_all(&mut wire.stream, &burst).unwrap();
    assert_eq!(wire.offset(30, "Many100"), 120);
    let (mut next, mut counts) = (
        Some("/messages?topic=Many100&time=0".to_owned()),
        Vec::new(),
    );
    while let Some(path) = next {
        let page = http(&address, &path, &[], None).1;
        counts.push(page.matches("/message?id=").count());
        next = page
            .split_once("\">Later<")
            .map(|(before, _)| before.rsplit('"').next().unwrap().replace("&amp;", "&"));
    }
    assert_eq!(counts, [50, 50, 20]);

    // It stays registered, under the lease that a Java broker gets.
    let mut registrar = name_server.wire();
    frozen.process.signal(Signal::STOP);
    let fields = serde_json::json!({"clusterName": "c", "brokerName": "broker-b", "brokerId": 0, "brokerAddr": frozen.address});
    registrar.call(103, fields, b"").ok();
    let (status, page) = http(&address, "/", &[], None);
    assert!(
        status == 200
            && page.contains("unreachable")
            && page.contains("1 of 2")
            && page.contains(&broker.address),
        "{page}"
    );
    drop((frozen, registrar));
    wait_until("the gone broker", || {
        http(&address, "/", &[], None)
            .1
            .contains("no longer registered")
    });
}
