//! Tells files on a local disk from those that may keep a caller waiting for ever.

use std::collections::BTreeMap;
use std::fs::{self, File};

use parking_lot::Mutex;
use rustix::fs::{AtFlags, FileType, StatxFlags, statx};

/// These keep an open file's status in memory. Having a block device is not enough, since some
/// FUSE and cluster file systems do too.
const LOCAL: [&str; 5] = ["ext2", "ext3", "ext4", "xfs", "f2fs"];

/// The two numbers of a device, and that of a file on it.
pub type Inode = ((u32, u32), u64);

/// `None` for all but a plain file on a local disk. Nothing here asks the file system itself.
pub fn on_local_disk(file: &File) -> Option<Inode> {
    static DEVICES: Mutex<BTreeMap<(u32, u32), bool>> = Mutex::new(BTreeMap::new());
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    let found = statx(file, "", flags, StatxFlags::TYPE | StatxFlags::INO).ok()?;
    let device = (found.stx_dev_major, found.stx_dev_minor);
    let is_plain = FileType::from_raw_mode(found.stx_mode.into()) == FileType::RegularFile;
    let look_up = || {
        let mounts = fs::read("/proc/self/mountinfo").unwrap_or_default();
        is_local(&String::from_utf8_lossy(&mounts), device)
    };
    (is_plain && *DEVICES.lock().entry(device).or_insert_with(look_up))
        .then_some((device, found.stx_ino))
}

/// A mount's third field is its device, and its type follows a lone hyphen.
fn is_local(mounts: &str, (major, minor): (u32, u32)) -> bool {
    let device = format!("{major}:{minor}");
    mounts.lines().any(|mount| {
        let mut fields = mount.split(' ');
        fields.nth(2) == Some(&device)
            && (fields.skip_while(|&field| field != "-").nth(1))
                .is_some_and(|kind| LOCAL.contains(&kind))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_file_systems_are_local() {
        let mounts = "21 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n\
                      22 21 8:17 / /ext4 rw - fuseblk /dev/sdb1 rw\n\
                      23 21 0:50 / /home rw - nfs4 xfs rw\n\
                      24 21 259:2 / /my\\040data rw - xfs /dev/nvme0n1p2 rw\n";
        let devices = [(8, 1), (8, 17), (0, 50), (259, 2), (8, 2)];
        let local = devices.map(|device| is_local(mounts, device));
        assert_eq!(local, [true, false, false, true, false]);
    }

    #[test]
    fn folders_pipes_and_devices_are_no_files_on_a_disk() {
        let pipe = std::os::fd::OwnedFd::from(std::io::pipe().unwrap().0);
        assert_eq!(on_local_disk(&pipe.into()), None);
        for path in ["/", "/dev/null", "/proc/self/status"] {
            assert_eq!(on_local_disk(&File::open(path).unwrap()), None, "{path}");
        }
    }
}
