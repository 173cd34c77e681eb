//! The tarball and the `.deb`, unpacked outside the checkout, serve the stock client.

use std::fs;

use retrorocket_compat_tests::{Driver, Process, Site, binary, repository};

#[test]
fn each_package_serves_a_java_client() {
    let site = Site::default();
    let run = |script: &str| {
        let (status, _, stderr) = Process::run(
            site.command("sh")
                .args(["-ec", script])
                .env("PREBUILT", binary())
                .env("ROOT", repository()),
        );
        assert_eq!(status, Some(0), "{stderr}");
    };
    run(
        r#""$ROOT/cli/package/build" out; mkdir tar; tar -xf out/*.tar.gz -C tar --strip-components 1; dpkg-deb -x out/*.deb deb"#,
    );
    for (programs, files) in [
        ("tar/bin", "tar/conf"),
        ("deb/usr/bin", "deb/etc/retrorocket"),
    ] {
        let ([name_server, broker], home) = (
            [site.port(), site.port()],
            site.path().join(files).join("home"),
        );
        let list = format!("127.0.0.1:{name_server}");
        let _servers = [("namesrv", name_server), ("broker", broker)].map(|(server, port)| {
            let file = site.path().join(format!("{files}/{server}.properties"));
            let own = format!(
                "listenPort={port}\nbindAddress=127.0.0.1\nbrokerIP1=127.0.0.1\ndiskSpaceWarningLevelRatio=100\n"
            );
            fs::write(&file, fs::read_to_string(&file).unwrap() + &own).unwrap();
            let mut command = site.command("sh");
            command.arg(format!("{programs}/mq{server}")).args(["-n", &list, "-c"]).arg(file).env("HOME", &home);
            let mut process = Process::spawn(server, &mut command);
            process.wait_for_lines("boot success", 1);
            process
        });
        let mut app = Driver::start(&site, &list);
        app.run("send topic=T prefix=m count=4");
        app.run("consume group=g topic=T");
        app.wait_to_receive("g", &app.acknowledged());
    }
}
