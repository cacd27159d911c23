//! Turning a path on a web server back into the spelling in which the user gave it.
//!
//! `%2F` is not a slash to a server, nor `%2B` a plus, and a signature covers the very characters.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::web::percent_decode;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The path of the URL that was given, with its escapes and without its first slash.
#[derive(Default)]
pub(super) struct GivenPath(pub String);

impl GivenPath {
    /// The escaped form of `path`, which is the given one, or lies above, beside or below it.
    pub fn spell(&self, path: &str) -> String {
        let (mut names, mut spelled) = (path.split('/').peekable(), String::new());
        // A server that wants `%2F` in an object's name wants it before the names below that too.
        let mut slash = "/";
        for (before, name) in self.parts() {
            slash = before;
            if names.next_if(|wanted| *wanted == percent_decode(name)).is_none() {
                break;
            }
            spelled.extend([before, name]);
        }
        for name in names {
            spelled.push_str(slash);
            spelled.extend(utf8_percent_encode(name, RESERVED));
        }
        spelled
    }

    /// Each name, with the slash before it as that was written.
    fn parts(&self) -> Vec<(&str, &str)> {
        let (text, mut parts) = (&self.0, Vec::new());
        let (upper, mut before, mut start) = (text.to_ascii_uppercase(), "/", 0);
        let mut slashes: Vec<_> =
            upper.match_indices('/').chain(upper.match_indices("%2F")).collect();
        slashes.sort();
        for (at, slash) in slashes {
            parts.push((before, &text[start..at]));
            (before, start) = (&text[at..at + slash.len()], at + slash.len());
        }
        parts.push((before, &text[start..]));
        parts
    }
}

#[test]
fn what_was_given_keeps_its_spelling() {
    for (given, path, wanted) in [
        ("b/lr%3D1e%2b3/m+n", "b/lr=1e+3/m+n", "/b/lr%3D1e%2b3/m+n"),
        ("b/lr%3D1e%2b3/m+n", "b/lr=1e+3/a+b c", "/b/lr%3D1e%2b3/a%2Bb%20c"),
        ("o/run%2Ftree", "o/run/tree/d/1", "/o/run%2Ftree%2Fd%2F1"),
        ("o/run%2Fm", "o/run/config.json", "/o/run%2Fconfig.json"),
        (
            "resolve/refs%2Fpr%2F1/tree/",
            "resolve/refs/pr/1/tree/x",
            "/resolve/refs%2Fpr%2F1/tree/x",
        ),
        ("a//b", "a//b/c", "/a//b/c"),
        ("", "x", "/x"),
    ] {
        assert_eq!(GivenPath(given.into()).spell(path), wanted);
    }
}
