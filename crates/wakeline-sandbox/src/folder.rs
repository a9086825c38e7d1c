//! A server's temporary folder, and the user who owns it.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Child, Command},
};

use tempfile::TempDir;

use crate::{Result, install::Install};

pub struct Folder {
    root: TempDir,
    /// PostgreSQL refuses to run as root, so root's servers belong to this user instead.
    owner: Option<u32>,
    /// Cleans up if this process ends without dropping the folder.
    janitor: Option<Child>,
}

impl Folder {
    pub fn data(&self) -> PathBuf {
        self.root.path().join("data")
    }

    pub fn log(&self) -> PathBuf {
        self.root.path().join("log")
    }

    pub fn root(&self) -> &Path {
        self.root.path()
    }

    /// Writes a file that only the server's user can read.
    pub fn write(&self, path: &Path, contents: &[u8]) -> Result<()> {
        fs::write(path, contents)?;
        self.hand_over(path, 0o600)
    }
}

#[cfg(unix)]
impl Folder {
    pub fn new(install: &Install) -> Result<Self> {
        use std::os::unix::{fs::MetadataExt, process::CommandExt};
        use std::process::Stdio;

        const NOBODY: u32 = 65534;
        // `read` returns when the pipe closes, which it does however this process ends.
        const CLEAN_UP: &str = r#"read -r _; "$1" stop -m immediate -D "$2/data"; rm -rf "$2""#;

        let root = TempDir::with_prefix("wakeline-postgres-")?;
        let owner = (root.path().metadata()?.uid() == 0).then_some(NOBODY);
        let mut folder = Self { root, owner, janitor: None };
        folder.hand_over(folder.root(), 0o700)?;
        let mut janitor = folder.as_owner(Command::new("sh"));
        janitor.args(["-c", CLEAN_UP, "sh"]).arg(install.path("pg_ctl")).arg(folder.root()).process_group(0);
        folder.janitor = Some(janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
        Ok(folder)
    }

    pub fn as_owner(&self, mut command: Command) -> Command {
        use std::os::unix::process::CommandExt;

        if let Some(owner) = self.owner {
            command.uid(owner).gid(owner);
        }
        command.current_dir("/");
        command
    }

    pub fn hand_over(&self, path: &Path, mode: u32) -> Result<()> {
        use std::os::unix::fs::{PermissionsExt, chown};

        fs::set_permissions(path, fs::Permissions::from_mode(mode))?;
        chown(path, self.owner, self.owner)
    }
}

#[cfg(not(unix))]
impl Folder {
    pub fn new(_: &Install) -> Result<Self> {
        Ok(Self { root: TempDir::with_prefix("wakeline-postgres-")?, owner: None, janitor: None })
    }

    pub fn as_owner(&self, command: Command) -> Command {
        command
    }

    pub fn hand_over(&self, _: &Path, _: u32) -> Result<()> {
        Ok(())
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // Waiting closes the janitor's pipe first.
        self.janitor.as_mut().map(Child::wait);
    }
}
