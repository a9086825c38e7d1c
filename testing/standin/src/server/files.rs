//! Adding, sizing, shrinking and removing a database's files.

use crate::error::Result;
use crate::store::{File, Log, MEGABYTE};
use crate::syntax::ast::Options;
use crate::types::same;

fn bytes(text: &str) -> Result<u64> {
    let (number, unit) = text.split_once(' ').unwrap_or((text, ""));
    match (number.parse::<u32>(), [("KB", 10), ("MB", 20), ("", 20), ("GB", 30)].iter().find(|known| known.0 == unit)) {
        (Ok(number), Some((_, shift))) => Ok(u64::from(number) << shift),
        _ => unsupported!("the file size '{text}'"),
    }
}

impl File {
    /// Unlike the server, this lets `MAXSIZE` go below the size and takes the size down with it, for small logs in tests.
    fn set(&mut self, options: &Options) -> Result<()> {
        for (name, value) in options {
            match name.as_str() {
                "NAME" => self.name = value.clone(),
                "FILENAME" => self.path = value.clone(),
                "SIZE" => self.size = bytes(value)?,
                "MAXSIZE" if same(value, "UNLIMITED") => self.max_size = None,
                "MAXSIZE" => self.max_size = Some(bytes(value)?),
                "FILEGROWTH" => self.growth = bytes(value)?,
                _ => unsupported!("the file option {name}"),
            }
        }
        self.size = self.size.min(self.max_size.unwrap_or(u64::MAX));
        Ok(())
    }
}

impl Log {
    pub fn file_mut(&mut self, name: &str) -> Result<&mut File> {
        let file = self
            .files
            .iter_mut()
            .chain([&mut self.data_file])
            .find(|file| same(&file.name, name) || file.id.to_string() == name);
        file.ok_or_else(|| error!(5041, "The file '{name}' does not exist."))
    }

    /// `room` gives the free bytes on a path's volume.
    pub fn add_file(&mut self, options: &Options, room: impl Fn(&str) -> u64) -> Result<()> {
        let id = self.files.iter().map(|file| file.id).max().unwrap_or(1) + 1;
        let (name, path) = (String::new(), String::new());
        let mut file =
            File { id, name, path, size: 8 * MEGABYTE, max_size: None, growth: 64 * MEGABYTE, used_until: 0 };
        file.set(options)?;
        ensure!(!file.name.is_empty() && !file.path.is_empty(), 1036, "File options NAME and FILENAME are required.");
        ensure!(self.file_mut(&file.name).is_err(), 1828, "The logical file name \"{}\" is already in use.", file.name);
        ensure!(room(&file.path) >= file.size, 5149, "There is not enough space on the disk for '{}'.", file.path);
        self.files.push(file);
        self.full = false;
        Ok(())
    }

    pub fn modify_file(&mut self, options: &Options) -> Result<()> {
        let name = options.iter().find(|option| option.0 == "NAME").map_or("", |option| &option.1);
        self.file_mut(name)?.set(options)?;
        self.full = false;
        Ok(())
    }

    pub fn remove_file(&mut self, name: &str, active_stays: bool) -> Result<()> {
        let (active, size, truncated) = (self.written - self.truncated, self.size(), self.truncated);
        let file = self.file_mut(name)?.clone();
        ensure!(file.id > 2, 5020, "The primary data or log file cannot be removed from a database.");
        let is_empty = active <= size - file.size && !(active_stays && file.used_until > truncated);
        ensure!(is_empty, 5042, "The file '{name}' cannot be removed because it is not empty.");
        self.files.retain(|other| other.id != file.id);
        Ok(())
    }

    /// Shrinks as far towards the target as the active log allows.
    pub fn shrink_file(&mut self, name: &str, target: u64) -> Result<&File> {
        let (active, size) = (self.written - self.truncated, self.size());
        let file = self.file_mut(name)?;
        let needed = active.saturating_sub(size.saturating_sub(file.size)).next_multiple_of(MEGABYTE);
        file.size = file.size.min(target.max(needed).max(MEGABYTE));
        Ok(file)
    }
}
