//! The tarball and the `.deb`, unpacked outside the checkout, serve the stock client.

use std::fs;

use retrorocket_compat_tests::{
    BOOT_LINE, Driver, Output, Process, Site, assert_contains, binary, repository,
};

const BUILD_AND_UNPACK: &str = r#"
    "$ROOT/cli/package/build" out
    mkdir tar
    tar -xf out/*.tar.gz -C tar --strip-components 1
    dpkg-deb -x out/*.deb deb
"#;

/// The folders of an unpacked package, relative to the site.
struct Package {
    programs: &'static str,
    settings: &'static str,
    signer: &'static str,
    licenses: &'static str,
}

impl Package {
    /// Starts `namesrv` or `broker` by the package's script and on the package's settings file.
    fn start(&self, site: &Site, server: &str, port: u16, name_server: &str) -> Process {
        let settings = site.path().join(self.settings);
        let file = settings.join(format!("{server}.properties"));
        let shipped = fs::read_to_string(&file).unwrap();
        let data = settings.join("data");
        let shipped = shipped.replace("/var/lib/retrorocket", data.to_str().unwrap());
        let on_loopback = format!(
            "{shipped}listenPort={port}\n\
             bindAddress=127.0.0.1\n\
             brokerIP1=127.0.0.1\n\
             diskSpaceWarningLevelRatio=100\n"
        );
        fs::write(&file, on_loopback).unwrap();

        let mut command = site.command("sh");
        command
            .arg(format!("{}/mq{server}", self.programs))
            .args(["-n", name_server, "-c"])
            .arg(file)
            .env("HOME", settings.join("home"));
        let mut process = Process::spawn(server, &mut command);
        process.wait_for_lines(BOOT_LINE, 1);
        process
    }
}

#[test]
fn each_package_serves_a_java_client() {
    let site = Site::default();
    let mut build = site.command("sh");
    build
        .args(["-ec", BUILD_AND_UNPACK])
        .env("PREBUILT", binary())
        // Cargo is asked for the licences, and keeps its files in the real home folder.
        .env("HOME", std::env::home_dir().unwrap())
        .env("ROOT", repository());
    Output::of(&mut build).ok();

    for package in [
        Package {
            programs: "tar/bin",
            settings: "tar/conf",
            signer: "tar/lib/retrorocket-signer.jar",
            licenses: "tar/LICENSE-THIRD-PARTY",
        },
        Package {
            programs: "deb/usr/bin",
            settings: "deb/etc/retrorocket",
            signer: "deb/usr/lib/retrorocket/lib/retrorocket-signer.jar",
            licenses: "deb/usr/share/doc/retrorocket/copyright",
        },
    ] {
        assert!(site.path().join(package.signer).is_file());
        let licenses = fs::read_to_string(site.path().join(package.licenses)).unwrap();
        assert_contains(&licenses, "Copyright (c) Tokio Contributors");
        let port = site.port();
        let address = format!("127.0.0.1:{port}");
        let _name_server = package.start(&site, "namesrv", port, &address);
        let _broker = package.start(&site, "broker", site.port(), &address);

        let mut app = Driver::start(&site, &address);
        app.run("send topic=T prefix=m count=4");
        app.run("consume group=g topic=T");
        app.wait_to_receive("g", &app.acknowledged());
    }
}
