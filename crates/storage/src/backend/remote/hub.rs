//! Repositories on the Hugging Face Hub: `hf://owner/repo[@revision]/path`.

use std::{
    collections::{HashMap, HashSet},
    sync::{Mutex, OnceLock},
};

use reqwest::{Url, header::LINK};
use serde::{Deserialize, de::DeserializeOwned};
use splashdown_base::parallel::lock;
use splashdown_base::{Error, ErrorKind, Result};

use super::environment::{hub_token, is_on, variable};
use super::runtime::wait;
use super::web::{Web, describe, percent_decode};
use super::{Attempt, Failure, Response, Service, network, not_found};
use crate::backend::Entry;

const REFUSED: &str = "the repository is private, gated or does not exist; if you have access, \
                       set HF_TOKEN or run `hf auth login`";

/// The Hub lists a thousand files on a page, and at most 10,000 in a folder.
const MOST_PAGES: usize = 10_000;

pub(crate) struct Hub {
    web: Web,
    /// `models`, `datasets` or `spaces`.
    pub kind: &'static str,
    /// `owner/repo`
    pub repository: String,
    pub revision: String,
    /// What the revision stood for when it was first needed. A later push does not move it.
    commit: OnceLock<String>,
    /// The location of the repository's root, as it was written.
    root: String,
    /// Where the Hub has sent us for each file. It limits the rate of its own requests and not that
    /// of its storage's, so it is asked once for a file, and not for each range.
    redirects: Mutex<HashMap<String, Url>>,
}

#[derive(Deserialize)]
struct Listed {
    #[serde(rename = "type")]
    kind: String,
    path: String,
    size: Option<u64>,
    oid: Option<String>,
    lfs: Option<Lfs>,
}

#[derive(Deserialize)]
struct Lfs {
    oid: String,
}

#[derive(Deserialize)]
struct Revision {
    sha: String,
}

/// Whether `text` is a digest of so many digits, and therefore safe as a file's name.
pub(crate) fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
}

pub(crate) const COMMIT_DIGITS: usize = 40;

impl Hub {
    /// The repository and the path in it, from what follows `hf://`.
    pub fn parse(location: &str) -> Result<(Hub, String)> {
        let (kind, rest) = match location.split_once('/') {
            Some(("datasets", rest)) => ("datasets", rest),
            Some(("spaces", rest)) => ("spaces", rest),
            Some(("models", rest)) => ("models", rest),
            Some((other @ ("buckets" | "kernels"), _)) => {
                return Err(Error::unsupported(format!("the Hub's {other} are not supported")));
            }
            _ => ("models", location),
        };
        let mut parts = rest.splitn(3, '/');
        let (owner, name) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let (name, revision) = name.split_once('@').unwrap_or((name, "main"));
        let (revision, path) = whole_revision(revision, parts.next().unwrap_or_default());
        let climbs = location.split(['/', '\\', '@']).any(|part| part == ".." || part == ".");
        if climbs || [owner, name, &revision].contains(&"") {
            return Err(Error::invalid("write a Hub location as hf://owner/repo[@revision]/path"));
        }
        let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let endpoint =
            Url::parse(&endpoint).map_err(|_| Error::invalid("HF_ENDPOINT is no URL"))?;
        let hub = Hub {
            web: Web::new(endpoint, hub_token().map(|token| format!("Bearer {token}")), REFUSED)?,
            kind,
            repository: format!("{owner}/{name}"),
            revision: percent_decode(&revision),
            commit: OnceLock::new(),
            redirects: Mutex::default(),
            root: location[..location.len() - path.len()].trim_end_matches('/').to_owned(),
        };
        Ok((hub, path.to_owned()))
    }

    /// The commit from which all files are read.
    pub fn commit(&self) -> Attempt<&str> {
        if is_on("HF_HUB_OFFLINE") {
            return Err(
                network("it is not in the cache, and HF_HUB_OFFLINE forbids requests").into()
            );
        }
        if is_hex(&self.revision, COMMIT_DIGITS) {
            return Ok(&self.revision);
        }
        if let Some(commit) = self.commit.get() {
            return Ok(commit);
        }
        let url = self.url(&["api", self.kind], "revision", &self.revision, "");
        let Revision { sha } = parse_answer(self.web.send(url, None)?)?;
        if !is_hex(&sha, COMMIT_DIGITS) {
            return Err(network("the Hub names no commit for this revision").into());
        }
        Ok(self.commit.get_or_init(|| sha))
    }

    fn url(&self, before: &[&str], verb: &str, revision: &str, path: &str) -> Url {
        let repository = before.iter().copied().chain(self.repository.split('/'));
        self.web.url(repository.chain([verb, revision]).chain(path.split('/')))
    }
}

/// The revision and the path. Only `refs/pr/N` and `refs/convert/NAME` go on after a slash.
fn whole_revision<'a>(start: &str, rest: &'a str) -> (String, &'a str) {
    let mut parts = rest.splitn(3, '/');
    match (start, parts.next(), parts.next()) {
        ("refs", Some(kind @ ("pr" | "convert")), Some(name)) if !name.is_empty() => {
            (format!("refs/{kind}/{name}"), parts.next().unwrap_or_default())
        }
        _ => (start.into(), rest),
    }
}

fn parse_answer<T: DeserializeOwned>(response: reqwest::Response) -> Attempt<T> {
    let json = wait(|| response.bytes())?.map_err(|e| Failure::Cut(describe(&e)))?;
    Ok(serde_json::from_slice(&json)
        .map_err(|_| network("the Hub's answer cannot be understood"))?)
}

impl Service for Hub {
    fn get(&self, path: &str, start: u64, end: Option<u64>) -> Attempt<Response> {
        let kind = if self.kind == "models" { "" } else { self.kind };
        let commit = self.commit()?;
        let known = lock(&self.redirects).get(path).cloned();
        let (response, url) = match known.map(|url| self.web.get_url(url, start, end)) {
            Some(Ok(got)) => got,
            Some(Err(Failure::Final(error))) if error.kind() == ErrorKind::Interrupted => {
                return Err(error.into());
            }
            // The signature in the address may have expired, or hold for one range only.
            Some(Err(Failure::Final(_))) | None => {
                self.web.get_url(self.url(&[kind], "resolve", commit, path), start, end)?
            }
            Some(Err(transient)) => return Err(transient),
        };
        lock(&self.redirects).insert(path.into(), url);
        // The Hub redirects to several kinds of server, whose ETags for one file differ. The commit
        // names the version instead.
        Ok(Response { version: Some(commit.to_owned()), ..response })
    }

    fn is_immutable(&self) -> bool {
        true
    }

    fn size(&self, _path: &str) -> Attempt<u64> {
        Err(not_found().into())
    }

    fn prefers_listing(&self) -> bool {
        true
    }

    fn list(&self, path: &str) -> Attempt<Option<Vec<Entry>>> {
        let mut entries = Vec::new();
        let mut next = Some(self.url(&["api", self.kind], "tree", self.commit()?, path));
        let mut seen = HashSet::new();
        while let Some(url) = next {
            if !seen.insert(url.clone()) || seen.len() > MOST_PAGES {
                return Err(network("the pages of the Hub's listing do not end").into());
            }
            let response = self.web.send(url, None)?;
            next = response
                .headers()
                .get_all(LINK)
                .iter()
                .find_map(|links| response.url().join(next_page(links.to_str().ok()?)?).ok());
            let page: Vec<Listed> = parse_answer(response)?;
            entries.extend(page.into_iter().map(|listed| {
                let is_folder = listed.kind == "directory";
                Entry {
                    name: listed.path.rsplit('/').next().unwrap_or_default().to_owned(),
                    is_folder,
                    size: listed.size.filter(|_| !is_folder),
                    digest: listed.lfs.map(|lfs| lfs.oid).or(listed.oid),
                }
            }));
            splashdown_base::limits::check_leaves(entries.len())?;
        }
        Ok(Some(entries))
    }

    fn display(&self, path: &str) -> String {
        format!("hf://{}/{path}", self.root)
    }
}

/// The URL in `<URL>; rel="next"`, which may be relative (RFC 8288).
fn next_page(links: &str) -> Option<&str> {
    let is_next = |parameter: &str| {
        let (name, relations) = parameter.split_once('=').unwrap_or_default();
        name.trim().eq_ignore_ascii_case("rel")
            && relations.split([' ', '"']).any(|relation| relation.eq_ignore_ascii_case("next"))
    };
    let mut links = links.split('<').filter_map(|link| link.split_once('>'));
    links.find(|(_, parameters)| parameters.split([';', ',']).any(is_next)).map(|(url, _)| url)
}

#[test]
fn the_next_page_is_found_however_the_link_is_spelt() {
    for links in [
        r#"<?cursor=1>; rel="next""#,
        r#"<a>; rel="prev", <?cursor=1>;rel=next"#,
        r#"<?cursor=1>; title="x"; REL = "last Next", <a>; rel=first"#,
    ] {
        assert_eq!(next_page(links), Some("?cursor=1"), "{links}");
    }
    assert_eq!(next_page(r#"<next>; rel="prev"; title="next""#), None);
}
