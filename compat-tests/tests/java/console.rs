//! The console in a real browser, on our servers and on the original's.

use std::time::{SystemTime, UNIX_EPOCH};

use retrorocket_compat_tests::{
    Broker, Browser, DEAD_LETTER_LEVEL, Driver, Kind, NameServer, Service, Site, assert_contains,
    assert_lacks, wait_until,
};

/// The console runs in UTC, eight hours behind this.
const BROWSERS_ZONE: &str = "Asia/Shanghai";
const PAGES: [&str; 9] = [
    "/",
    "/topics",
    "/topic?name=T",
    "/groups",
    "/group?name=readers",
    "/messages?topic=T",
    "/messages?topic=T&key=k",
    "/dead-letters?name=readers",
    "/waiting",
];

/// Two brokers with the topic `T`, and a browser at their console.
struct Scene {
    browser: Browser,
    _console: Service,
    brokers: [Broker; 2],
    name_server: NameServer,
    site: Site,
}

impl Scene {
    fn new(kind: Kind) -> Self {
        let site = Site::default();
        let (name_server, first) = site.single(kind, "");
        let second = site.broker(kind, &name_server.address, "brokerName=broker-b");
        let brokers = [first, second];
        for broker in &brokers {
            // The original cannot read the time of its first record (D10).
            broker.wire().send("BenchmarkTest", "", "first").ok();
            broker.wire().create_topic("T", 1);
            site.admin(
                &name_server.address,
                &format!("updateSubGroup -b {} -g readers", broker.address),
            );
            broker.wire().commit("readers", "T", 0);
        }
        name_server.await_route("T", &["broker-a:0", "broker-b:0"]);
        let console = site.start_console(&name_server.address, &[]);
        Self {
            browser: Browser::start(&site, &console.address, BROWSERS_ZONE),
            _console: console,
            brokers,
            name_server,
            site,
        }
    }

    fn send(&self, broker: usize, count: i64) {
        let mut wire = self.brokers[broker].wire();
        let end = wire.max_offset("T") + count;
        for number in 0..count {
            wire.send("T", "KEYS=k", &format!("body-{number}")).ok();
        }
        wait_until("the queue", || wire.max_offset("T") == end);
    }

    fn make_dead_letters(&self, bodies: &[&str]) {
        let mut wire = self.brokers[0].wire();
        for body in bodies {
            let sent = wire.send("T", "", body).ok();
            wire.send_back(sent.log_offset(), DEAD_LETTER_LEVEL).ok();
        }
        wait_until("the dead letters", || {
            wire.max_offset("%DLQ%readers") == bodies.len() as i64
        });
        self.name_server
            .await_route("%DLQ%readers", &["broker-a:0"]);
    }

    fn committed(&self, broker: usize) -> i64 {
        self.brokers[broker].wire().committed("readers", "T")
    }

    /// What the browser's clock showed, or will show, this many seconds from now.
    fn browsers_time(&mut self, seconds: i64) -> String {
        let millis = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap()
            .as_millis() as i64;
        let script = format!("new Date({}).toLocaleString('sv')", millis + seconds * 1000);
        self.browser
            .evaluate(&script)
            .as_str()
            .unwrap()
            .replace(' ', "T")
    }

    fn ask_to_reset(&mut self, time: &str) -> String {
        self.browser.open("/group?name=readers");
        self.browser
            .submit("Skip or repeat messages", &[("topic", "T"), ("time", time)])
    }

    fn confirm_twice(&mut self) -> String {
        let form = "document.querySelector('form')";
        let first = format!(
            "fetch('/confirm', {{method: 'POST', body: new URLSearchParams(new FormData({form}))}})"
        );
        self.browser.evaluate(&format!("{first}; null"));
        self.browser.click("Yes, do it");
        self.browser.navigate_by("location.reload()")
    }
}

fn check_topics(scene: &mut Scene) {
    let browser = &mut scene.browser;
    browser.open("/topics");
    let refusal = browser.submit("Create a topic", &[("topic", "bad name")]);
    assert_contains(&refusal, "That did not work");
    browser.click("Go back");
    let question = browser.submit("Create a topic", &[("topic", "Made"), ("queues", "3")]);
    assert_contains(&question, "3 queues on each of 2 brokers");
    assert_contains(&browser.click("Yes, do it"), "has 6 queues on 2 brokers");

    browser.click("Made");
    browser.submit("Send a test message", &[("body", "two\nlines")]);
    assert_contains(&browser.click("Cancel"), "Browse messages");
    let question = browser.submit("Send a test message", &[("body", "two\nlines")]);
    assert_contains(&question, "sends 9 bytes");
    assert_contains(&scene.confirm_twice(), "has stored");

    let browser = &mut scene.browser;
    wait_until("the message", || {
        browser.open("/messages?topic=Made").contains("two lines")
    });
    browser.open("/topic?name=Made");
    assert_contains(
        &browser.submit("Delete this topic", &[]),
        "with 1 message on 2 brokers",
    );
    assert_contains(
        &browser.click("Yes, do it"),
        "No server that answers has Made",
    );
}

fn check_resets(scene: &mut Scene) {
    scene.send(0, 100);
    scene.send(1, 27);
    let tomorrow = scene.browsers_time(86_400);
    assert_contains(&scene.ask_to_reset(&tomorrow), "is in the future");

    assert_contains(&scene.ask_to_reset(""), "skips 127 messages on 2 brokers");
    scene.send(1, 1);
    assert_contains(&scene.confirm_twice(), "readers in T is now 1.");

    let five_minutes_ago = scene.browsers_time(-300);
    let question = scene.ask_to_reset(&five_minutes_ago);
    assert_contains(&question, "repeats 127 messages on 2 brokers");
    assert_contains(
        &question,
        &format!("{}.000 UTC+08:00", five_minutes_ago.replace('T', " ")),
    );
    assert_contains(&scene.browser.click("Yes, do it"), "is now 128.");
    assert_eq!([scene.committed(0), scene.committed(1)], [0, 0]);
}

/// This needs the messages of [`check_resets`].
fn check_browsing(scene: &mut Scene) {
    let browser = &mut scene.browser;
    let newest = browser.open("/messages?topic=T&queue=broker-a/0");
    assert!(newest.contains("at 99") && newest.contains("at 50") && !newest.contains("broker-b"));
    let earlier = browser.click("Earlier");
    assert!(earlier.contains("at 49") && earlier.contains("at 0") && !earlier.contains("at 50"));
    assert_lacks(&earlier, "Earlier");
    let later = browser.click("Later");
    assert!(later.contains("at 99") && later.contains("at 50") && !later.contains("at 49"));
    wait_until("the index", || {
        browser
            .open("/messages?topic=T&key=k")
            .contains("broker-a may have older ones")
    });
}

fn check_dead_letters(scene: &mut Scene, kind: Kind) {
    scene.make_dead_letters(&["one", "two", "three", "four"]);
    if kind == Kind::Java {
        assert_contains(
            &scene.browser.open("/dead-letters?name=readers"),
            "-t %DLQ%readers -r 1 -w 1 -p 6",
        );
        let line = format!(
            "updateTopic -b {} -t %DLQ%readers -r 1 -w 1 -p 6",
            scene.brokers[0].address
        );
        scene.site.admin(&scene.name_server.address, &line);
    }
    assert_contains(
        &scene.browser.open("/messages?topic=%25DLQ%25readers"),
        "three",
    );
    assert_contains(
        &scene.browser.open("/dead-letters?name=readers"),
        "Waiting: 4",
    );
    scene.browser.click("Resend");
    assert_contains(&scene.confirm_twice(), "is now resent");
    scene.browser.click("Dead letters");
    scene.browser.click("Discard");
    assert_contains(&scene.browser.click("Yes, do it"), "is now discarded");
    scene.browser.click("Dead letters");
    assert_contains(
        &scene.browser.click("Resend all that wait"),
        "2 dead letters on 1 broker",
    );
    assert_contains(&scene.confirm_twice(), "Resent: 2 dead letters");

    scene.browser.click("Dead letters");
    let states = scene.browser.evaluate(
        "[...document.querySelectorAll('td .badge')].map(badge => badge.innerText).join()",
    );
    assert_eq!(states, "resent,discarded,resent,resent");
    let mut wire = scene.brokers[0].wire();
    wait_until("the resent letters", || {
        wire.read_all("%RETRY%readers") == ["four", "one", "two"]
    });
}

fn check_waiting_delays(scene: &mut Scene) {
    for _ in 0..4 {
        scene.brokers[1].wire().send("T", "DELAY=18", "later").ok();
    }
    wait_until("the delays", || {
        scene
            .browser
            .open("/waiting")
            .contains("broker-b\t18\t2h\t4")
    });
}

fn check_phone(scene: &mut Scene) {
    scene.browser.set_width(360);
    let is_cut_off = "[document.documentElement, ...document.querySelectorAll('.scroll')]\
                      .some(box => box.scrollWidth > box.clientWidth)";
    for path in PAGES {
        scene.browser.open(path);
        assert_eq!(scene.browser.evaluate(is_cut_off), false, "{path}");
    }
    scene.browser.set_width(1280);
}

fn check_with_a_broker_away(scene: &mut Scene) {
    scene.brokers[1].process.kill();
    scene.name_server.await_route("T", &["broker-a:0"]);
    let absence = format!(
        "broker-b at {} is no longer registered",
        scene.brokers[1].address
    );
    wait_until("the overview", || {
        scene.browser.open("/").contains(&absence)
    });
    assert_contains(&scene.browser.text(), "1 of 2");
    for path in PAGES {
        let text = scene.browser.open(path);
        assert_contains(&text, &absence);
        for all_clear in [
            "No problems",
            "up to date",
            "No delayed message",
            "is offline",
        ] {
            assert_lacks(&text, all_clear);
        }
    }
    assert_contains(&scene.browser.open("/groups"), "≥ 10");
    scene.browser.open("/messages?topic=T");
    let message = scene
        .browser
        .navigate_by("document.querySelector('td a').click()");
    assert_contains(&message, &absence);

    assert_contains(&scene.ask_to_reset(""), "Go on without broker-b");
    let not_told = scene
        .browser
        .navigate_by("document.querySelector('form').submit()");
    assert_contains(
        &not_told,
        "nothing was done, since it would not reach broker-b",
    );
    assert_eq!(scene.committed(0), 0);
    scene.ask_to_reset("");
    scene
        .browser
        .evaluate("document.querySelector('[name=anyway]').click()");
    assert_contains(&scene.browser.click("Yes, do it"), "Partly done");
    assert_eq!(scene.committed(0), 104);

    scene.browser.open("/");
    scene.browser.click("Forget");
    scene.browser.click("Yes, do it");
    assert_lacks(&scene.browser.open("/groups"), "broker-b");
}

fn check_daily_use(kind: Kind) {
    let scene = &mut Scene::new(kind);
    check_topics(scene);
    check_resets(scene);
    check_browsing(scene);
    check_dead_letters(scene, kind);
    check_waiting_delays(scene);
    check_phone(scene);
    check_with_a_broker_away(scene);
}

#[test]
fn an_operator_can_work_with_our_servers() {
    check_daily_use(Kind::Ours);
}

#[test]
fn an_operator_can_work_with_the_originals_servers() {
    check_daily_use(Kind::Java);
}

#[test]
fn a_refresh_keeps_the_focus() {
    let mut scene = Scene::new(Kind::Ours);
    scene.send(0, 1);
    scene.browser.open("/");
    scene
        .browser
        .evaluate(&format!("{}.focus()", Browser::control("readers")));
    scene.send(0, 776);
    wait_until("a refresh", || {
        scene.browser.text().contains("readers\t777")
    });
    assert_eq!(
        scene.browser.evaluate("document.activeElement.textContent"),
        "readers"
    );
}

#[test]
fn an_online_java_consumer_repeats_messages_on_request() {
    let mut scene = Scene::new(Kind::Ours);
    scene.send(0, 3);
    let mut app = Driver::start(&scene.site, &scene.name_server.address);
    app.run("consume group=readers topic=T");
    wait_until("the commit", || scene.committed(0) == 3);
    let earlier = scene.browsers_time(-300);
    assert_contains(
        &scene.ask_to_reset(&earlier),
        "repeats 3 messages on 1 broker",
    );
    assert_contains(&scene.browser.click("Yes, do it"), "have told 1 member");
    wait_until("the repeats", || app.received("readers").len() >= 6);
}

#[test]
fn a_message_shows_who_has_consumed_it_and_text_stays_text() {
    let mut scene = Scene::new(Kind::Java);
    let body = "<script>document.body.remove()</script>你好";
    let mut wire = scene.brokers[0].wire();
    let sent = wire.send("T", "KEYS=<b>键", body).ok();
    let mut app = Driver::start(&scene.site, &scene.name_server.address);
    app.run("consume group=live topic=T");
    wait_until("the commit", || wire.committed("live", "T") == 1);
    wait_until("the index", || wire.find("T", "<b>键").is_ok());

    let message = format!("/message?id={}", sent.fields["msgId"]);
    for (path, texts) in [
        ("/", ["Java V3_2_6", "2 of 2", "No problems found"]),
        ("/group?name=live", ["V3_2_6", "driver-", "broker-a"]),
        (
            "/messages?topic=T&key=%3Cb%3E键",
            [body, "<b>键", "UTC+08:00"],
        ),
        (&message, [body, "consumed", "UTC+08:00"]),
        (
            &format!("{message}&view=hex"),
            ["3c 73 63 72", "45 bytes", "live"],
        ),
    ] {
        let shown = scene.browser.open(path);
        texts.iter().for_each(|text| assert_contains(&shown, text));
    }
}
