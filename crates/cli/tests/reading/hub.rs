//! `hf://`, against a stand-in for the Hub that lists a page at a time and redirects to a CDN.

use std::fs;

use serde_json::json;

use crate::server::{Reply, Request, Server};
use crate::support::{User, fixture};

const TOKEN: &str = "hf_dummy_token";
const COMMIT: &str = "0123456789012345678901234567890123456789";

/// The Hub and its CDN. The repository `owner/repo` holds the fixtures, at the revision `v1`.
/// Its files can be had only by their commit, so that a reader which a push could reach fails.
fn hub() -> (Server, Server) {
    let cdn = Server::start(|request| request.fixture(&request.path));
    let files = cdn.url.clone();
    let hub = Server::start(move |request| {
        let below = |start| request.path.strip_prefix(&format!("{start}/{COMMIT}"));
        match (below("api/models/owner/repo/tree"), below("owner/repo/resolve")) {
            _ if request.authorization != Some(format!("Bearer {TOKEN}")) => Reply::status(401),
            _ if ["v1", "refs%2Fpr%2F1"]
                .iter()
                .any(|it| request.path == format!("api/models/owner/repo/revision/{it}")) =>
            {
                revision()
            }
            (Some(folder), _) => page_of(folder, request),
            (_, Some(file)) => Reply::status(302).header("Location", &format!("{files}{file}")),
            _ => Reply::status(404),
        }
    });
    (hub, cdn)
}

fn revision() -> Reply {
    Reply::whole(json!({"sha": COMMIT}).to_string())
}

fn page_of(folder: &str, request: &Request) -> Reply {
    const PAGE: usize = 3;
    let Ok(entries) = fs::read_dir(fixture(folder)) else { return Reply::status(404) };
    let mut entries: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    entries.sort();
    let first: usize = request.query.parse().unwrap_or(0);
    let page = entries.iter().skip(first).take(PAGE).map(|entry| {
        json!({
            "type": if entry.is_dir() { "directory" } else { "file" },
            "path": format!("{folder}/{}", entry.file_name().unwrap().display()),
            "size": entry.metadata().unwrap().len(),
        })
    });
    let reply = Reply::whole(serde_json::Value::from_iter(page).to_string());
    let next = format!("<http://{}/{}?{}>; rel=\"next\"", request.host, request.path, first + PAGE);
    if first + PAGE < entries.len() { reply.header("Link", &next) } else { reply }
}

fn member_of(hub: &Server) -> User {
    User::new().with("HF_ENDPOINT", &hub.url).with("HF_TOKEN", TOKEN)
}

#[test]
fn a_repository_gives_what_the_disk_does_and_the_cdn_never_sees_the_token() {
    let (hub, cdn) = hub();
    for name in ["orbax/manager", "orbax/tiny", "files/shards", "files/state.pt"] {
        member_of(&hub).run(0, &["diff", &format!("hf://owner/repo@v1/{name}"), &fixture(name)]);
    }
    let requests = cdn.take_requests();
    assert!(!requests.is_empty() && requests.iter().all(|request| request.authorization.is_none()));
}

#[test]
fn the_token_comes_from_the_login_and_a_refusal_says_what_to_do() {
    let (hub, _cdn) = hub();
    let user = User::new().with("HF_ENDPOINT", &hub.url).with("HF_HOME", ".");
    let words = ["ls", "hf://owner/repo@v1/files/plain.npz"];
    fs::write(user.file("token"), "hf_wrong_token").unwrap();
    assert!(!user.run(2, &words).says("set HF_TOKEN").err.contains("hf_wrong"));
    fs::write(user.file("token"), format!("{TOKEN}\n")).unwrap();
    user.run(0, &words);
    user.run(2, &["ls", "hf://owner/repo@v2"]).says("no such file");
    user.run(2, &["ls", "hf://owner"]).says("hf://owner/repo");
}

#[test]
fn a_model_is_downloaded_once_and_then_only_its_revision_is_asked_for() {
    let (hub, cdn) = hub();
    let user = member_of(&hub).with("SPLASHDOWN_CACHE", "cache");
    for model in ["models/unet/checkpoint", "models/ddpm/checkpoint"] {
        let draw = |model: &str| {
            user.run(
                0,
                &[
                    "sample",
                    model,
                    "--steps=1",
                    "--count=1",
                    "--size=8x8",
                    "-o",
                    "x.npy",
                    "--force",
                ],
            );
            fs::read(user.file("x.npy")).unwrap()
        };
        let (url, wanted) = (format!("hf://owner/repo@v1/{model}"), draw(&fixture(model)));
        assert_eq!(draw(&url), wanted);
        assert!(!hub.take_requests().is_empty() && !cdn.take_requests().is_empty());
        assert_eq!(draw(&url), wanted);
        assert_eq!((hub.take_requests().len(), cdn.take_requests().len()), (1, 0));
    }
}

#[test]
fn a_push_is_followed_and_a_hub_that_is_down_is_done_without() {
    let (first, down) = (hub_at(COMMIT, None), Server::start(|_| Reply::status(503)));
    let pushed = "9".repeat(COMMIT.len()).leak();
    let mut user = User::new().with("SPLASHDOWN_CACHE", "cache");
    for (hub, commit) in [(&first, COMMIT), (&hub_at(pushed, None), pushed), (&down, pushed)] {
        user = user.with("HF_ENDPOINT", &hub.url);
        user.run(
            0,
            &[&DRAW[..], &["-o", &format!("{}.npy", hub.url.replace(['/', ':'], ""))]].concat(),
        );
        let reference = user.file("cache/models--owner--repo/refs/main");
        assert_eq!(fs::read_to_string(reference).unwrap(), commit);
    }
    user.with("HF_HUB_OFFLINE", "1").run(0, &DRAW);
    assert_eq!(down.take_requests().len(), 1);
}

#[test]
fn a_pipelines_unet_is_downloaded_with_its_scheduler() {
    let files = ["model_index.json", "scheduler/scheduler_config.json", "unet/config.json"];
    let files = [files.map(String::from).as_slice(), &[format!("unet/{WEIGHTS}")]].concat();
    let content = |path: &str| match path.split_once('/') {
        Some((_, name)) => fs::read(fixture(&format!("models/ddpm/checkpoint/{name}"))).unwrap(),
        None => b"{}".to_vec(),
    };
    let hub = Server::start(move |request| {
        let Some((route, path)) = request.path.split_once(COMMIT) else { return revision() };
        let path = path.trim_matches('/');
        if files.iter().any(|file| file == path) && route.contains("resolve") {
            return match path.split_once('/') {
                Some((_, name)) => request.fixture(&format!("models/ddpm/checkpoint/{name}")),
                None => Reply::whole("{}".to_owned()),
            };
        }
        let is_here = |file: &&String| file.rsplit_once('/').unwrap_or_default().0 == path;
        let entry =
            |file: &String| json!({"type": "file", "path": file, "size": content(file).len()});
        let mut entries: Vec<_> = files.iter().filter(is_here).map(entry).collect();
        if path.is_empty() {
            entries.extend(
                ["scheduler", "unet"].map(|name| json!({"type": "directory", "path": name})),
            );
        }
        if entries.is_empty() {
            Reply::status(404)
        } else {
            Reply::whole(json!(entries).to_string())
        }
    });
    let user = User::new().with("SPLASHDOWN_CACHE", "cache").with("HF_ENDPOINT", &hub.url);
    let draw = |model: &str, output| {
        user.run(0, &["sample", model, "--steps=2", "--count=1", "-o", output]);
        fs::read(user.file(output)).unwrap()
    };
    assert_eq!(
        draw("hf://owner/repo/unet", "a.npy"),
        draw(&fixture("models/ddpm/checkpoint"), "b.npy")
    );
}

/// A Hub whose one repository holds the DDPM fixture's files, with `digest` for its weights.
fn hub_at(commit: &'static str, digest: Option<&'static str>) -> Server {
    Server::start(move |request| {
        let folder = "models/ddpm/checkpoint";
        let entry = |entry: std::io::Result<fs::DirEntry>| {
            let entry = entry.unwrap();
            let (name, size) = (entry.file_name(), entry.metadata().unwrap().len());
            let lfs = digest.filter(|_| name == WEIGHTS).map(|digest| json!({"oid": digest}));
            json!({"type": "file", "path": name.to_str(), "size": size, "lfs": lfs})
        };
        match request.path.split_once(commit) {
            None => Reply::whole(json!({"sha": commit}).to_string()),
            Some((_, "")) => {
                let entries = fs::read_dir(fixture(folder)).unwrap().map(entry);
                Reply::whole(serde_json::Value::from_iter(entries).to_string())
            }
            Some((_, file)) => request.fixture(&format!("{folder}{file}")),
        }
    })
}

const WEIGHTS: &str = "diffusion_pytorch_model.safetensors";
const OTHER_DIGEST: &str = "abababababababababababababababababababababababababababababababab";
const DRAW: [&str; 5] = ["sample", "hf://owner/repo", "--steps=1", "--count=1", "--size=8x8"];

#[test]
fn a_download_that_fails_its_digest_is_not_kept() {
    let user = member_of(&hub_at(COMMIT, Some(OTHER_DIGEST))).with("SPLASHDOWN_CACHE", "cache");
    user.run(2, &DRAW).says("does not match the Hub's SHA-256");
    let cached = user.file("cache/models--owner--repo");
    assert!(!cached.join("snapshots").join(COMMIT).join(WEIGHTS).exists());
    assert_eq!(fs::read_dir(cached.join("blobs")).into_iter().flatten().count(), 0);
}

#[cfg(unix)]
#[test]
fn weights_that_hugging_faces_tools_have_fetched_are_not_fetched_again() {
    // A download would fail this digest, so success shows that the blob was used.
    let user = member_of(&hub_at(COMMIT, Some(OTHER_DIGEST)));
    let cached = user.file(".cache/huggingface/hub/models--owner--repo");
    fs::create_dir_all(cached.join("blobs")).unwrap();
    let weights = fixture(&format!("models/ddpm/checkpoint/{WEIGHTS}"));
    fs::copy(weights, cached.join("blobs").join(OTHER_DIGEST)).unwrap();
    user.run(0, &DRAW);
    assert_eq!(fs::read_to_string(cached.join("refs/main")).unwrap(), COMMIT);
    let link = fs::read_link(cached.join("snapshots").join(COMMIT).join(WEIGHTS)).unwrap();
    assert_eq!(link.to_str().unwrap(), format!("../../blobs/{OTHER_DIGEST}"));
}

#[test]
fn every_form_of_a_location_opens_and_the_hub_is_asked_once_for_a_file() {
    let (hub, _cdn) = hub();
    for root in ["models/owner/repo@v1", "owner/repo@refs/pr/1", "owner/repo@refs%2Fpr%2F1"] {
        member_of(&hub).run(0, &["verify", &format!("hf://{root}/files/state.pt")]);
        let requests = hub.take_requests();
        assert_eq!(requests.iter().filter(|it| it.path.ends_with("state.pt")).count(), 1);
    }
    let offline = member_of(&hub).with("HF_HUB_OFFLINE", "1");
    offline.run(2, &["ls", "hf://owner/repo@v1/files/state.pt"]).says("HF_HUB_OFFLINE");
    assert!(hub.take_requests().is_empty());
}

#[test]
fn the_end_of_the_rate_limits_window_is_waited_for() {
    let hub = Server::start(|request| match request.number {
        0 => Reply::status(429).header("RateLimit", "\"api\";r=0;t=3"),
        _ => Reply::status(404).header("X-Error-Code", "RevisionNotFound"),
    });
    let start = std::time::Instant::now();
    member_of(&hub).run(2, &["ls", "hf://owner/repo@v2"]).says("429").says("no such revision");
    assert!(start.elapsed().as_secs() >= 3);
}
