//! Checkpoints on web servers, good and bad.

use std::{
    fs,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    thread::sleep,
    time::Duration,
};

use crate::server::{Reply, Request, Server};
use crate::support::{User, fixture, npy};

const FIXTURES: [&str; 9] = [
    "orbax/tiny",
    "orbax/kinds-zarr3",
    "orbax/folders",
    "orbax/deep",
    "orbax/manager/10",
    "orbax/flax.msgpack",
    "files/state.pt",
    "files/deflated.npz",
    "files/shards",
];

/// These need no listing of a folder.
const OTHER_FORMATS: [&str; 11] = [
    "protocol2.pkl",
    "tree.pkl.bz2",
    "settings.eqx",
    "mixed.npz",
    "model.keras",
    "orbax.tar.gz",
    "two.tar/run/plain.eqx",
    "t5x/checkpoint_1",
    "gda/checkpoint_1",
    "levanter/step-2",
    "pytree",
];

#[test]
fn other_formats_open_on_the_web() {
    let server = Server::start(honest);
    let listing = |location: &str| User::new().run(0, &["ls", location, "--json", "--digest"]).out;
    for name in OTHER_FORMATS.map(|name| format!("formats/{name}")) {
        assert_eq!(listing(&format!("{}/{name}", server.url)), listing(&fixture(&name)), "{name}");
    }
}

fn honest(request: &Request) -> Reply {
    request.fixture(&request.path)
}

fn gives_what_the_disk_does(server: &Server) {
    let listing = |location: &str| User::new().run(0, &["ls", location, "--json", "--digest"]).out;
    for name in FIXTURES {
        assert_eq!(listing(&format!("{}/{name}", server.url)), listing(&fixture(name)), "{name}");
    }
}

#[test]
fn a_server_that_ignores_ranges_works() {
    gives_what_the_disk_does(&Server::start(|request| {
        fs::read(fixture(&request.path)).map_or(Reply::status(404), Reply::whole)
    }));
}

#[test]
fn a_server_that_refuses_what_it_lacks_works() {
    gives_what_the_disk_does(&Server::start(|request| {
        fs::read(fixture(&request.path)).map_or(Reply::status(403), |body| request.part_of(&body))
    }));
}

#[test]
fn delays_drops_and_busy_answers_are_ridden_out() {
    gives_what_the_disk_does(&Server::start(|request| match request.number % 22 {
        1 => Reply::status(429).header("Retry-After", "0"),
        5 => Reply::status(503),
        9 => honest(request).dropped_after(0),
        13 => honest(request).dropped_after(20),
        17 => honest(request).dropped_after(120),
        20 => {
            sleep(Duration::from_millis(50));
            honest(request)
        }
        _ => honest(request),
    }));
}

#[test]
fn a_broken_stream_goes_on_from_where_it_stopped() {
    let (user, file) = (User::new(), npy((0..600_000).map(|index| index as f32)));
    fs::write(user.file("x.npy"), &file).unwrap();
    // More drops than there are tries, so each must count as progress.
    let server = Server::start(move |request| request.part_of(&file).dropped_after(200_000));
    user.run(0, &["diff", &format!("{}/x.npy", server.url), "x.npy", "--connections", "1"]);
    let requests = server.take_requests();
    assert!(requests.len() > 12 && requests.last().unwrap().range.unwrap().0 > 2_000_000);
}

#[test]
fn a_server_that_stays_down_is_not_called_damage() {
    let server = Server::start(|request| match request.path.contains("ocdbt.process_0") {
        true => Reply::status(503).header("Retry-After", "0"),
        false => honest(request),
    });
    let url = format!("{}/orbax/tiny", server.url);
    let user = User::new().with("SPLASHDOWN_PATIENCE", "1");
    user.run(2, &["verify", &url]).says("503").says("gave up after");
}

#[test]
fn a_server_that_insists_on_compressing_is_not_called_damage() {
    let server = Server::start(|request| honest(request).header("Content-Encoding", "gzip"));
    User::new().run(2, &["verify", &format!("{}/orbax/tiny", server.url)]).says("encoding gzip");
}

#[test]
fn a_url_is_asked_for_as_it_was_given() {
    let server = Server::start(|request| match request.path.strip_prefix("o/lr%3D1%2B3%2F") {
        Some(rest) if !rest.contains('/') => request.fixture(&rest.replace("%2F", "/")),
        _ => Reply::status(404),
    });
    let url = format!("{}/o/lr%3D1%2B3%2Forbax%2Ftiny?alt=media", server.url);
    User::new().run(0, &["diff", &url, &fixture("orbax/tiny")]);
}

#[test]
fn a_body_without_a_length_that_is_cut_is_not_called_damage() {
    let cut = std::sync::Mutex::new(std::collections::HashSet::new());
    let server = Server::start(move |request| match fs::read(fixture(&request.path)) {
        Ok(_) if request.range == Some((0, 1)) => honest(request),
        Ok(body) if cut.lock().unwrap().insert(request.path.clone()) => {
            Reply::without_length(&body[..body.len() / 2])
        }
        Ok(body) => Reply::without_length(&body),
        Err(_) => Reply::status(404),
    });
    User::new().run(0, &["diff", &format!("{}/orbax/tiny", server.url), &fixture("orbax/tiny")]);
}

#[test]
fn a_refused_chunk_is_an_error() {
    let server = Server::start(|request| match request.path.ends_with("kernel/0.1") {
        true => Reply::status(403),
        false => honest(request),
    });
    let url = format!("{}/orbax/folders", server.url);
    User::new().run(2, &["verify", &url]).says("kernel/0.1: access is refused");
}

#[test]
fn a_file_that_changes_while_it_is_read_is_an_error() {
    for validator in ["ETag", "Last-Modified"] {
        let server = Server::start(move |request| {
            honest(request).header(validator, &request.number.to_string())
        });
        let url = format!("{}/files/comfy.latent", server.url);
        User::new().run(2, &["verify", &url]).says("the file changed");
    }
}

#[test]
fn a_tree_that_is_replaced_or_deleted_between_its_chunks_is_an_error() {
    for is_deleted in [false, true] {
        let chunks = AtomicUsize::new(0);
        let server = Server::start(move |request| {
            let is_chunk = request.path.contains("kernel/") && !request.path.ends_with(".zarray");
            match chunks.fetch_add(usize::from(is_chunk), SeqCst) {
                0 => honest(request).header("ETag", "old"),
                _ if is_deleted => Reply::status(404),
                _ => honest(request).header("ETag", "new"),
            }
        });
        let url = format!("{}/orbax/folders", server.url);
        User::new().run(2, &["verify", &url]).says("changed or was deleted");
    }
}

#[test]
fn listing_and_reading_take_a_handful_of_requests_whatever_the_leaf_count() {
    let server = Server::start(honest);
    for name in ["orbax/tiny", "orbax/deep"] {
        User::new().run(0, &["ls", &format!("{}/{name}", server.url), "--digest"]);
        let requests = server.take_requests();
        assert!(requests.len() <= 14, "{name}: {requests:#?}");
    }
}

#[test]
fn a_slice_fetches_only_its_own_chunk() {
    let server = Server::start(honest);
    let url = format!("{}/orbax/folders", server.url);
    let chunks = || {
        let paths = server.take_requests().into_iter().map(|request| request.path);
        paths
            .filter(|path| path.contains("kernel/") && !path.ends_with(".zarray"))
            .collect::<Vec<_>>()
    };
    User::new().run(0, &["ls", &url]);
    assert_eq!(chunks(), [""; 0]);
    User::new().run(0, &["show", &url, "kernel", "--slice", "5:,:2"]);
    assert_eq!(chunks(), ["orbax/folders/kernel/1.0"]);
}

#[test]
fn chunks_are_fetched_side_by_side() {
    static ARRIVED: AtomicUsize = AtomicUsize::new(0);
    let server = Server::start(|request| {
        if !request.path.contains("kernel/") || request.path.ends_with(".zarray") {
            return honest(request);
        }
        // No chunk is sent until all four have been asked for.
        ARRIVED.fetch_add(1, SeqCst);
        let waits = (0..3000).map(|_| sleep(Duration::from_millis(10)));
        match waits.into_iter().any(|()| ARRIVED.load(SeqCst) >= 4) {
            true => honest(request),
            false => Reply::status(400),
        }
    });
    User::new().run(0, &["verify", &format!("{}/orbax/folders", server.url)]);
}

#[test]
fn a_password_and_a_signature_reach_their_own_server_and_no_message() {
    let elsewhere = Server::start(|_| Reply::status(403));
    let target = format!("{}/file", elsewhere.url);
    let server = Server::start(move |_| Reply::status(302).header("Location", &target));
    let url = server.url.replace("//", "//me:secret@") + "/run?signature=secret";
    let said = User::new().run(2, &["ls", &url]);
    assert_eq!(said.err, format!("error: {}/run: access is refused (403 Forbidden)\n", server.url));

    let (own, foreign) = (server.take_requests(), elsewhere.take_requests());
    assert!(own.iter().all(|r| r.authorization.is_some() && r.query == "signature=secret"));
    assert!(!foreign.is_empty() && !format!("{foreign:?}").contains("secret"));
    assert!(foreign.iter().all(|request| request.authorization.is_none()));
}
