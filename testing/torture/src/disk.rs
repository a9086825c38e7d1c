//! A folder that can run out of space: a small tmpfs, or a file size limit where mounting is not allowed.

use std::{
    fs::{self, File},
    io::{self, Read, Result},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use wakeline_sandbox::run;

use crate::process::Wakeline;

const ROOMY: &str = "size=2g";

pub struct Disk {
    pub folder: PathBuf,
    /// Unmounts the tmpfs, however this process ends.
    janitor: Option<Child>,
}

impl Disk {
    pub fn new(folder: PathBuf) -> Result<Self> {
        fs::create_dir(&folder)?;
        let is_mounted =
            run(Command::new("mount").args(["-t", "tmpfs", "-o", ROOMY, "tmpfs"]).arg(&folder), "").is_ok();
        let mut janitor = Command::new("sh");
        janitor.args(["-c", r#"read -r _; umount -l "$0""#]).arg(&folder).stdin(Stdio::piped()).process_group(0);
        Ok(Self { janitor: is_mounted.then(|| janitor.spawn()).transpose()?, folder })
    }

    /// Calls `meanwhile` with the disk full. `used` is about what it holds.
    pub fn while_full(&self, used: u64, wakeline: &Wakeline, meanwhile: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.janitor.is_none() {
            wakeline.limit_files(&(used + 100).to_string())?;
            meanwhile()?;
            return wakeline.limit_files("unlimited");
        }
        let ballast = self.folder.join("ballast");
        self.remount(&format!("size={}", used + (8 << 20)))?;
        _ = io::copy(&mut io::repeat(0).take(16 << 20), &mut File::create(&ballast)?);
        meanwhile()?;
        fs::remove_file(ballast)?;
        self.remount(ROOMY)
    }

    fn remount(&self, size: &str) -> Result<()> {
        run(Command::new("mount").args(["-o", &format!("remount,{size}")]).arg(&self.folder), "").map(drop)
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        self.janitor.as_mut().map(Child::wait);
    }
}
