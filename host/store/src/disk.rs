//! What the state folder lies on, and whether its files are still there.

use std::fmt::Display;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use penstock_core::{Error, code};
use rustix::fs::{StatVfsMountFlags, major, minor, statfs, statvfs};

/// File systems that several machines share. SQLite's log needs memory that all its users share.
/// 9p and virtiofs are missing, since sandboxes and virtual machines show local disks that way.
const NETWORK: &str = "afs beegfs blobfuse2 ceph ceph-fuse cifs gcsfuse gfs2 glusterfs gpfs \
                       lustre nfs nfs4 ocfs2 rclone s3fs smb3 sshfs";

/// The commonest of them as `statfs` numbers them, for where `/proc` is not mounted.
const MAGIC: [(u32, &str); 3] = [
    (0x6969, "nfs"),
    (0xff53_4d42, "cifs"),
    (0xfe53_4d42, "smb3"),
];

pub(super) fn check_local(folder: &Path) -> Result<(), Error> {
    let Some(kind) = nearest(folder).and_then(|path| network_kind(&path)) else {
        return Ok(());
    };
    let message = format!(
        "the state folder {} is on a network file system ({kind}), where SQLite's write-ahead log \
         can lose commits. Move the folder to a local disk, and name it with --state",
        folder.display()
    );
    Err(Error::fatal(code::STATE_UNAVAILABLE, message))
}

fn network_kind(path: &Path) -> Option<&'static str> {
    let magic = statfs(path).ok()?.f_type as u32;
    let known = MAGIC.iter().find(|(number, _)| *number == magic);
    known.map(|(_, kind)| *kind).or_else(|| {
        let device = fs::metadata(path).ok()?.dev();
        let mounts = fs::read("/proc/self/mountinfo").ok()?;
        let device = format!("{}:{}", major(device), minor(device));
        network_mount(&String::from_utf8_lossy(&mounts), &device)
    })
}

/// A mount's third field is its device, and its type follows a lone hyphen.
fn network_mount(mounts: &str, device: &str) -> Option<&'static str> {
    let mount = (mounts.lines()).find(|mount| mount.split(' ').nth(2) == Some(device))?;
    let kind = mount.split_once(" - ")?.1.split(' ').next()?;
    let kind = kind.trim_start_matches("fuse.");
    NETWORK.split(' ').find(|&known| known == kind)
}

/// For a failed write in `folder`. The advice is `usual`, unless nothing can be written there.
pub(super) fn cannot(what: &str, why: impl Display, folder: &Path, usual: &str) -> Error {
    let advice = match nearest(folder).and_then(|path| statvfs(path).ok()) {
        Some(disk) if disk.f_flag.contains(StatVfsMountFlags::RDONLY) => {
            "It is on a read-only file system; mount that for writing, or choose another folder"
        }
        _ => usual,
    };
    let message = format!("cannot {what}: {why}. {advice}");
    Error::transient(code::STATE_UNAVAILABLE, message)
}

pub(super) fn free_bytes(folder: &Path) -> u64 {
    statvfs(folder).map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// The folder, or the one that it would be made in.
fn nearest(folder: &Path) -> Option<PathBuf> {
    let folder = std::path::absolute(folder).ok()?;
    let found = folder.ancestors().find(|path| path.exists());
    found.map(Path::to_owned)
}

/// A file that this process holds open. It could go on using it with nobody else able to find it.
pub(super) struct Held {
    pub path: PathBuf,
    inode: Option<(u64, u64)>,
}

impl Held {
    pub fn new(path: PathBuf) -> Self {
        // A program may change its current folder.
        let path = std::path::absolute(&path).unwrap_or(path);
        let inode = inode(&path);
        Self { path, inode }
    }

    pub fn is_gone(&self) -> bool {
        inode(&self.path) != self.inode
    }
}

fn inode(path: &Path) -> Option<(u64, u64)> {
    let found = fs::metadata(path).ok()?;
    Some((found.dev(), found.ino()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_is_judged_by_its_type_alone() {
        let mounts = "21 1 8:1 / /nfs rw shared:1 - ext4 nfs rw\n\
                      22 21 0:50 / /home rw - nfs4 filer:/home rw\n\
                      23 21 0:51 / /my\\040share rw shared:7 master:2 - cifs //filer/share rw\n\
                      24 21 0:52 / /remote rw - fuse.sshfs me@filer: rw\n\
                      25 21 0:53 / /layers rw - fuse.fuse-overlayfs none rw\n";
        let kinds = ["8:1", "0:50", "0:51", "0:52", "0:53", "0:5"]
            .map(|device| network_mount(mounts, device).unwrap_or("local"));
        assert_eq!(kinds, ["local", "nfs4", "cifs", "sshfs", "local", "local"]);
    }
}
