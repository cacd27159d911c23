//! Files that wrap a checkpoint of any format: compressed streams, tar files and zip files.

mod compression;
mod tar;

use splashdown_base::{Error, Result, some_of};

use splashdown_storage::{Content, Location};

use crate::context::OpenContext;
use crate::zip::Archive;
pub(crate) use compression::Compression;
pub(crate) use tar::{open as open_tar, starts as is_tar};

/// What the names of such files usually end in.
pub(crate) const ENDINGS: &[&str] = &["zip", "tar", "tgz", "gz", "bz2", "pbz2", "xz", "zst"];

/// Opens a zip file as a folder.
pub(crate) fn open_zip(zip: &Archive, context: &mut OpenContext) -> Result<Location> {
    let members = zip.with_heads()?;
    let files = members.iter().filter(|(name, _)| !name.ends_with('/'));
    let files = files.map(|(name, member)| Ok((name.clone(), member.content(context)?)));
    let files = files.collect::<Result<_>>()?;
    context.origin.info.feature("in a zip file");
    mount(&zip.file, files)
}

/// Presents `members` as a folder, without the metadata files that macOS adds.
fn mount(file: &Location, members: Vec<(String, Content)>) -> Result<Location> {
    let members = members.into_iter().map(|(name, content)| (plain_path(&name), content));
    let is_macos_metadata = |part: &str| part == "__MACOSX" || part.starts_with("._");
    let members: Vec<_> = members
        .filter(|(path, _)| !path.is_empty() && !path.split('/').any(is_macos_metadata))
        .collect();
    for (path, _) in &members {
        splashdown_array::limits::check_depth(path.matches('/').count())?;
    }
    let escaping = members.iter().map(|(path, _)| path);
    let escaping = some_of(escaping.filter(|path| path.split('/').any(|part| part == "..")));
    if !escaping.is_empty() {
        return Err(Error::unsupported(format!("it has paths that leave it: {escaping}")));
    }
    Ok(file.archive(members))
}

/// `name` without a leading `/` or `./`, and with slashes where Windows wrote backslashes.
fn plain_path(name: &str) -> String {
    let parts = name.split(['/', '\\']).filter(|part| !["", "."].contains(part));
    parts.collect::<Vec<_>>().join("/")
}
