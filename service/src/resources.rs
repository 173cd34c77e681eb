//! How much memory and how many descriptors this process may use. In a container, that is the
//! container's share and not the host's.

use std::collections::HashMap;
use std::fs;
use std::hash::{BuildHasher, Hash};
use std::path::Path;
use std::sync::LazyLock;

use rustix::process::{Resource, getrlimit};

/// How many files and sockets this process may have open.
pub fn descriptor_limit() -> usize {
    let limit = getrlimit(Resource::Nofile).current;
    limit.map_or(usize::MAX, |limit| limit as usize)
}

/// How many connections the process can accept, and still keep `open_files` files open.
pub fn affordable_connections(open_files: usize) -> usize {
    /// These are kept free for replication, HTTP, outgoing calls and short-lived files.
    const SPARE_DESCRIPTORS: usize = 160;
    let limit = descriptor_limit();
    limit
        .saturating_sub(open_files + SPARE_DESCRIPTORS)
        .max(limit / 4)
}

/// The least of the host's memory, the limits of the process's cgroups, and `ulimit -d`.
#[inline]
pub fn memory_bytes() -> u64 {
    static BYTES: LazyLock<u64> = LazyLock::new(|| {
        let own_cgroups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let limits = [
            cgroup_limit(&own_cgroups, Path::new("/sys/fs/cgroup")),
            getrlimit(Resource::Data).current,
        ];
        limits.into_iter().flatten().fold(host_bytes(), u64::min)
    });
    *BYTES
}

/// Gives back the memory of a map that has lost most of its entries. The cost is spread over the
/// removals.
pub fn shrink_if_sparse<K: Eq + Hash, V, S: BuildHasher>(map: &mut HashMap<K, V, S>) {
    if map.len() * 4 < map.capacity() {
        map.shrink_to(map.len() * 2);
    }
}

#[cfg(target_os = "linux")]
fn host_bytes() -> u64 {
    let info = rustix::system::sysinfo();
    info.totalram as u64 * u64::from(info.mem_unit)
}

/// Other systems are not asked, and are taken to be a typical server.
#[cfg(not(target_os = "linux"))]
fn host_bytes() -> u64 {
    8 << 30
}

/// A limit may be set on any ancestor. A container sees its own cgroup as the root, even if its
/// path is written as the host sees it.
fn cgroup_limit(own_cgroups: &str, mount: &Path) -> Option<u64> {
    let mut limits = Vec::new();
    for line in own_cgroups.lines() {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            "memory" => (mount.join("memory"), "memory.limit_in_bytes"),
            _ => continue,
        };
        for cgroup in Path::new(path).ancestors() {
            let text = fs::read_to_string(root.join(cgroup).join(file)).unwrap_or_default();
            limits.extend(text.trim().parse::<u64>());
        }
    }
    limits.into_iter().min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_with(own_cgroups: &str, files: &[(&str, &str)]) -> Option<u64> {
        let mount = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = mount.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        cgroup_limit(own_cgroups, mount.path())
    }

    #[test]
    fn the_lowest_limit_of_a_cgroup_and_its_ancestors_counts() {
        let files = [
            ("a/b/memory.max", "max\n"),
            ("a/memory.max", "700\n"),
            ("memory.max", "900\n"),
        ];
        assert_eq!(limit_with("0::/a/b\n", &files), Some(700));
        assert_eq!(limit_with("0::/a/b\n", &files[..1]), None);
    }

    #[test]
    fn a_container_on_cgroup_v1_finds_its_limit_at_the_root() {
        let files = [("memory/memory.limit_in_bytes", "500\n")];
        assert_eq!(
            limit_with("5:cpu:/docker/x\n4:memory:/docker/x\n0::/\n", &files),
            Some(500)
        );
    }
}
