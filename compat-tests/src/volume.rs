//! A small file system of a test's own.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use crate::process::Process;
use crate::servers::Broker;
use crate::site::{Kind, Site};

/// It is mounted in a namespace that needs no privilege, and ends when this is dropped.
pub struct Volume {
    pub path: PathBuf,
    _holder: Process,
}

impl Volume {
    /// `options` are those of tmpfs, such as `size=8m`.
    pub fn mount(site: &Site, options: &str) -> Self {
        let folder = site.path().join("volume");
        fs::create_dir(&folder).unwrap();
        let script = r#"mount -t tmpfs -o "$1" small volume && echo mounted && exec cat"#;
        let mut command = site.command("unshare");
        command.args([
            "--map-root-user",
            "--mount",
            "sh",
            "-c",
            script,
            "sh",
            options,
        ]);
        let mut holder = Process::spawn("volume", &mut command);
        holder.wait_for_lines("mounted", 1);
        Self {
            path: holder.path_inside(&folder),
            _holder: holder,
        }
    }

    /// Starts a broker whose store lies on this volume.
    pub fn broker(&self, site: &Site, settings: &str) -> Broker {
        let root = self.path.join("store");
        let paths = format!(
            "storePathRootDir={0}\nstorePathCommitLog={0}/commitlog",
            root.display()
        );
        Broker {
            root,
            ..site.broker(Kind::Ours, "", &format!("{paths}\n{settings}"))
        }
    }

    /// Takes all the space that is left, as another program might.
    pub fn fill(&self) {
        let mut options = File::options();
        let mut filler = options
            .append(true)
            .create(true)
            .open(self.path.join("filler"))
            .unwrap();
        let error = loop {
            if let Err(error) = filler.write_all(&[1; 4096]) {
                break error;
            }
        };
        assert_eq!(error.kind(), ErrorKind::StorageFull);
    }

    /// Undoes [`Self::fill`].
    pub fn free(&self) {
        fs::remove_file(self.path.join("filler")).unwrap();
    }
}
