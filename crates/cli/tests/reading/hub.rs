//! `hf://`, against a stand-in for the Hub that lists a page at a time and redirects to a CDN.

use std::fs;

use serde_json::json;

use crate::server::{Reply, Request, Server};
use crate::support::{User, fixture};

const TOKEN: &str = "hf_dummy_token";

/// The Hub and its CDN. The repository `owner/repo` holds the fixtures, at the revision `v1`.
fn hub() -> (Server, Server) {
    let cdn = Server::start(|request| request.fixture(&request.path));
    let files = cdn.url.clone();
    let hub = Server::start(move |request| {
        let below = |start| request.path.strip_prefix(start);
        match (below("api/models/owner/repo/tree/v1"), below("owner/repo/resolve/v1")) {
            _ if request.authorization != Some(format!("Bearer {TOKEN}")) => Reply::status(401),
            (Some(folder), _) => page_of(folder, request),
            (_, Some(file)) => Reply::status(302).header("Location", &format!("{files}{file}")),
            _ => Reply::status(404),
        }
    });
    (hub, cdn)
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
fn a_model_is_downloaded_once_and_then_needs_no_network() {
    let (hub, cdn) = hub();
    let user = member_of(&hub).with("SPLASHDOWN_CACHE", "cache");
    for model in ["models/unet/checkpoint", "models/ddpm/checkpoint"] {
        let draw = |model: &str| {
            user.run(0, &["sample", model, "--steps=1", "--count=1", "--size=8x8", "-o", "x.npy"]);
            fs::read(user.file("x.npy")).unwrap()
        };
        let (url, wanted) = (format!("hf://owner/repo@v1/{model}"), draw(&fixture(model)));
        assert_eq!(draw(&url), wanted);
        assert!(!hub.take_requests().is_empty() && !cdn.take_requests().is_empty());
        assert_eq!(draw(&url), wanted);
        assert!(hub.take_requests().is_empty());
    }
}

#[test]
fn a_download_that_fails_its_digest_is_not_kept() {
    let weights = "diffusion_pytorch_model.safetensors";
    let hub = Server::start(move |request| {
        let file = format!("models/ddpm/checkpoint/{weights}");
        let size = fs::metadata(fixture(&file)).unwrap().len();
        let entry = json!({"type": "file", "path": weights, "size": size, "lfs": {"oid": "00"}});
        match request.path.starts_with("api/") {
            true => Reply::whole(json!([entry]).to_string()),
            false => request.fixture(&file),
        }
    });
    let user = member_of(&hub).with("SPLASHDOWN_CACHE", "cache");
    user.run(2, &["sample", "hf://owner/repo"]).says("does not match the Hub's SHA-256");
    assert_eq!(fs::read_dir(user.file("cache/hub-v1/owner/repo")).unwrap().count(), 0);
}
