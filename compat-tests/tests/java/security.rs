//! Accounts and TLS under the real clients, the agent for 3.x, and Java servers in such a cluster.

use std::fs;
use std::process::Command;

use retrorocket_compat_tests::{
    Account, Broker, Kind, NameServer, Output, PATIENT_CLIENTS, Process, SIGNER_JAR, SLAVE, Site,
    assert_contains, assert_lacks, repository, wait_until,
};

use crate::later_clients::LaterAdmin;

/// Makes a Spring Boot jar and a WAR of the class `Application` and the 3.2.6 client.
const PACK: &str = r#"
    for folder in boot/BOOT-INF war/WEB-INF; do
        mkdir -p $folder/classes $folder/lib
        cp "$COMPAT/original/Application.class" $folder/classes
        tr : '\n' <"$COMPAT/original.classpath" | xargs cp -t $folder/lib
    done
    jar=$COMPAT/jdk8/bin/jar
    "$jar" cf application.war -C war .
    (cd boot && "$jar" xf "$(tr : '\n' <"$COMPAT/containers.classpath" | grep spring-boot-loader)" org)
    printf 'Main-Class: org.springframework.boot.loader.JarLauncher\nStart-Class: Application\n' >manifest
    "$jar" cfm0 application.jar manifest -C boot .
"#;

fn agent() -> String {
    format!("-javaagent:{}", repository().join(SIGNER_JAR).display())
}

/// Starts servers with accounts and these settings, and makes the topics of the small applications.
fn start(site: &Site, settings: &str, tool_options: &str) -> (NameServer, Broker) {
    let settings = format!("{}{settings}\n", site.with_accounts());
    let name_server = site.name_server_with(Kind::Ours, &settings);
    let settings = format!("{settings}messageDelayLevel=1s 1s 1s");
    let broker = site.broker(Kind::Ours, &name_server.address, &settings);
    for topic in ["T", "%RETRY%readers"] {
        let line = format!("updateTopic -c DefaultCluster -r 1 -w 1 -t {topic}{tool_options}");
        site.admin_as(Account::ADMIN, &name_server.address, &line)
            .ok();
        let line = format!("topicRoute -t {topic}{tool_options}");
        wait_until(&line, || {
            site.admin_as(Account::ADMIN, &name_server.address, &line)
                .is_ok()
        });
    }
    (name_server, broker)
}

/// The application has only the rights to its own topic and group, and must meet no refusal.
fn check_application(site: &Site, mut program: Command, settings: &str, tool_options: &str) {
    let (name_server, _broker) = start(site, settings, tool_options);
    Account::APPLICATION.give_to(program.arg(&name_server.address));
    let mut application = Process::spawn("application", &mut program);
    for line in ["GOT sync 0", "GOT oneway 0", "GOT poison 1"] {
        application.wait_for_lines(line, 1);
    }
    let report = format!("aclReport{tool_options}");
    site.admin_as(Account::ADMIN, &name_server.address, &report)
        .ok();
}

fn check_the_whole_suite_under_the_agent(profile: &str, options: &[&str]) {
    let site = Site::default();
    let (name_server, _broker) = start(&site, "", "");
    let mut suite = site.java(profile, &[&[&*agent(), PATIENT_CLIENTS], options].concat());
    suite.args(["Suite", &name_server.address, "report.xml"]);
    Output::of(Account::ADMIN.give_to(&mut suite)).ok();
    site.admin_as(Account::ADMIN, &name_server.address, "aclReport")
        .ok();
}

#[test]
fn the_agent_signs_all_that_3_2_6_does() {
    check_the_whole_suite_under_the_agent("original", &[]);
}

#[test]
fn the_agent_signs_all_that_3_5_8_does_with_binary_headers() {
    check_the_whole_suite_under_the_agent("client-3.5.8", &["-Drocketmq.serialize.type=ROCKETMQ"]);
}

fn pack(site: &Site) {
    let mut script = site.command("sh");
    script.env("COMPAT", repository().join("target/compat"));
    Output::of(script.args(["-ec", PACK])).ok();
}

#[test]
fn the_agent_signs_inside_a_spring_boot_jar() {
    let site = Site::default();
    pack(&site);
    let program = site.java("containers", &[&agent(), "-jar", "application.jar"]);
    check_application(&site, program, "", "");
}

#[test]
fn the_agent_signs_inside_a_war() {
    let site = Site::default();
    pack(&site);
    let program = site.java("containers", &[&agent(), "WarServer", "application.war"]);
    check_application(&site, program, "", "");
}

#[test]
fn the_agent_stops_an_application_that_has_no_account() {
    let site = Site::default();
    let output = Output::of(&mut site.java("original", &[&agent(), "Application", "127.0.0.1:1"]));
    output.assert_failed(1, "ROCKETMQ_ACCESS_KEY");
}

#[test]
fn the_hook_signs_with_the_account_in_a_file() {
    let site = Site::default();
    let (name_server, _broker) = start(&site, "", "");
    let add = r#"updateAclConfig -c DefaultCluster -a orders-app -s it's-a\"secret"#;
    site.admin_as(Account::ADMIN, &name_server.address, add)
        .ok();
    let saved = "\u{feff}accessKey: orders-app  # ours\r\nsecretKey: 'it''s-a\\\"secret'\r\n";
    fs::write(site.path().join("account.yml"), saved).unwrap();
    let arguments = ["HookedProducer", &name_server.address, "account.yml"];
    let output = Output::of(&mut site.java("original", &arguments)).ok();
    assert_contains(&output.stdout, "SEND_OK");
}

#[test]
fn client_4_9_8_signs_and_takes_the_certificate_that_a_server_makes() {
    let site = Site::default();
    let program = site.java("client-4.9.8", &["-Dtls.enable=true", "SignedApplication"]);
    fs::write(
        site.path().join("lax.properties"),
        "tls.client.authServer=false",
    )
    .unwrap();
    let settings = "tls.server.mode=enforcing";
    check_application(&site, program, settings, " --tls-config lax.properties");
}

#[test]
fn client_5_5_0_signs_and_shows_its_certificate() {
    let site = Site::default();
    let settings = site.with_mutual_tls();
    let options = [
        "-Dtls.enable=true",
        "-Dtls.test.mode.enable=false",
        "-Dtls.client.authServer=true",
        "-Dtls.config.file=tls.properties",
        "SignedApplication",
    ];
    let program = site.java("apache-5.5.0", &options);
    check_application(&site, program, settings, " --tls-config tls.properties");
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[test]
fn the_cpp_client_signs() {
    let site = Site::default();
    let mut program = site.command(repository().join("target/compat/python/bin/python"));
    program.arg(repository().join("compat-tests/python/application.py"));
    check_application(&site, program, "", "");
}

#[test]
fn apaches_mqadmin_administers_accounts() {
    let site = Site::default();
    let (name_server, broker) = start(&site, "", "");
    let account = "accessKey: operator\nsecretKey: secret-of-the-operator\n";
    fs::write(site.path().join("conf/tools.yml"), account).unwrap();
    let mut admin = LaterAdmin::start_at_home(&site, "client-4.9.8");
    let target = format!("-n {} -c DefaultCluster", name_server.address);
    let mut run = |line: &str| admin.run(&format!("{line} {target}"));
    let newcomer = Account {
        key: "newcomer",
        secret: "secret-of-a-newcomer",
    };

    assert_contains(
        &run("updateAclConfig -a newcomer -s secret-of-a-newcomer -t T=PUB"),
        "success",
    );
    assert_contains(
        &run("updateAclConfig -a newcomer -s secret-of-a-newcomer -u SUB"),
        "success",
    );
    broker.wire_of(newcomer).send("T", "", "x").ok();
    assert_contains(&run("clusterAclConfigVersion"), "broker-a");
    assert_contains(&run("deleteAccessConfig -a newcomer"), "success");
    assert!(!broker.wire_of(newcomer).send("T", "", "x").is_ok());
    assert_lacks(&run("updateGlobalWhiteAddr -g 127.0.0.1"), "Exception");
    broker.wire().send("T", "", "x").ok();
}

#[test]
fn a_listed_java_slave_registers_polls_and_copies() {
    let site = Site::default();
    let (name_server, master) = start(&site, "replicationAllowList=127.0.0.1", "");
    master.wire_of(Account::APPLICATION).send("T", "", "x").ok();
    let slave = site.broker(Kind::Java, &name_server.address, SLAVE);
    wait_until("the copy", || slave.wire().pull("T", 0).is_ok());
    site.admin_as(Account::ADMIN, &name_server.address, "aclReport")
        .assert_failed(1, "not complete");
    assert_lacks(
        &(master.process.stderr() + &name_server.process.stderr()),
        "refusal",
    );
}

#[test]
fn a_broker_with_the_clusters_secret_still_works_with_java_servers() {
    let site = Site::default();
    let (name_server, master) = site.single(Kind::Java, "");
    master.wire().send("T", "", "x").ok();
    let settings = format!("{}{SLAVE}", site.with_accounts());
    let slave = site.broker(Kind::Ours, &name_server.address, &settings);
    let mut wire = slave.wire_of(Account::APPLICATION);
    wait_until("the copy", || wire.pull("T", 0).is_ok());
}
