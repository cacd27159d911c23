//! A folder that has been listed once, so that asking what it holds costs no more requests.

use splashdown_base::Result;

use super::Location;
use crate::backend::Entry;

/// A folder, with its entries if its storage can list them.
#[derive(Clone)]
pub struct Folder {
    /// Where it is.
    pub location: Location,
    /// The entries, sorted by name. A web server cannot list, so there each name has to be tried.
    listing: Option<Vec<Entry>>,
}

impl Folder {
    /// Lists the folder at `location`.
    pub fn open(location: &Location) -> Result<Folder> {
        let mut listing =
            location.backend.list(&location.path).map_err(|error| error.in_file(location))?;
        if let Some(entries) = &mut listing {
            entries.sort_by(|a, b| a.name.cmp(&b.name));
        }
        Ok(Folder { location: location.clone(), listing })
    }

    /// Whether its entries are known. A web server cannot list.
    pub fn is_listed(&self) -> bool {
        self.listing.is_some()
    }

    /// Its entries by name; none if it is not listed.
    pub fn entries(&self) -> &[Entry] {
        self.listing.as_deref().unwrap_or_default()
    }

    /// The names of the files among its entries.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.entries().iter().filter(|entry| !entry.is_folder).map(|entry| &*entry.name)
    }

    /// The names of the folders among its entries.
    pub fn folders(&self) -> impl Iterator<Item = &str> {
        self.entries().iter().filter(|entry| entry.is_folder).map(|entry| &*entry.name)
    }

    fn entry(&self, name: &str) -> Option<&Entry> {
        let entries = self.entries();
        entries.binary_search_by(|entry| (*entry.name).cmp(name)).ok().map(|at| &entries[at])
    }

    /// Whether it has the file `name`. If it is not listed, this makes a request.
    pub fn has_file(&self, name: &str) -> Result<bool> {
        if self.is_listed() {
            return Ok(self.entry(name).is_some_and(|entry| !entry.is_folder));
        }
        self.location.join(name).is_file()
    }

    /// Whether its listing has the folder `name`.
    pub fn has_folder(&self, name: &str) -> bool {
        self.entry(name).is_some_and(|entry| entry.is_folder)
    }

    /// The file of metadata called `name`, if it is here.
    pub fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        if self.is_listed() && !self.has_file(name)? {
            return Ok(None);
        }
        self.location.join(name).read_if_there()
    }
}
