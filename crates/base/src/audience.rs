//! Who may read a file. An output is never open to more people than what it replaces or was made
//! from, as with `cp` and `gzip`.

use std::{fs::Metadata, io, path::Path};

/// Those who may read some files, as far as their Unix modes say.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Audience {
    /// Nothing limits it, so an output gets what the umask allows.
    #[default]
    Everyone,
    /// The owner, and the group with this ID.
    Group(u32),
    /// The owner alone.
    Owner,
}

impl Audience {
    /// Those who may read the file or folder at `path`. Everyone, if there is none.
    pub fn of_path(path: &Path) -> Audience {
        path.metadata().as_ref().map_or(Audience::Everyone, Audience::of)
    }

    /// Those who are in both.
    pub fn and(self, other: Audience) -> Audience {
        match (self, other) {
            (Audience::Everyone, only) | (only, Audience::Everyone) => only,
            _ if self == other => self,
            _ => Audience::Owner,
        }
    }
}

impl FromIterator<Audience> for Audience {
    fn from_iter<I: IntoIterator<Item = Audience>>(all: I) -> Audience {
        all.into_iter().fold(Audience::Everyone, Audience::and)
    }
}

#[cfg(unix)]
impl Audience {
    /// Those who may read the file or folder with this metadata.
    pub fn of(file: &Metadata) -> Audience {
        use std::os::unix::fs::MetadataExt;
        // The files in a folder can be read by whoever may enter it, even without listing it.
        let others = if file.is_dir() { 0o001 } else { 0o004 };
        match file.mode() {
            mode if mode & others != 0 => Audience::Everyone,
            mode if mode & (others << 3) != 0 => Audience::Group(file.gid()),
            _ => Audience::Owner,
        }
    }

    /// Takes all rights to `path` away from those who are not among these. It grants none.
    pub fn restrict(self, path: &Path) -> io::Result<()> {
        use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
        let withheld = match self {
            Audience::Everyone => return Ok(()),
            Audience::Group(group) if chown(path, None, Some(group)).is_ok() => 0o007,
            _ => 0o077,
        };
        let mode = path.metadata()?.mode() & !withheld;
        match std::fs::set_permissions(path, PermissionsExt::from_mode(mode)) {
            // FAT and mounts of buckets have no modes: the mount decides who reads them.
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::PermissionDenied | io::ErrorKind::Unsupported
                ) =>
            {
                Ok(())
            }
            done => done,
        }
    }
}

#[cfg(not(unix))]
impl Audience {
    /// Those who may read the file or folder with this metadata.
    pub fn of(_: &Metadata) -> Audience {
        Audience::Everyone
    }

    /// Does nothing, as a file inherits its rights from its folder here.
    pub fn restrict(self, _: &Path) -> io::Result<()> {
        Ok(())
    }
}
