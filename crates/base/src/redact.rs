//! Keeping the password and the signature of a URL out of all that is shown or stored.

use std::{borrow::Cow, sync::LazyLock};

use regex::{Captures, Regex};

/// The path or URL `location` without its login and its query, either of which may be a secret.
///
/// It works on the text alone, because a URL that does not parse has to be named in an error too.
pub fn location(location: &str) -> Cow<'_, str> {
    // Python's `Path` and `os.path.normpath` leave a URL with one slash.
    let is_squeezed = !location.contains("://");
    let slashes = if is_squeezed { ":/" } else { "://" };
    let Some((scheme, rest)) = location.split_once(slashes) else { return location.into() };
    let is_web =
        scheme.rsplit('/').next().is_some_and(|it| it.to_ascii_lowercase().contains("http"));
    // On the Hub an `@` starts a revision, and in a file's name it means nothing.
    if ["hf", "file"].contains(&scheme) || (is_squeezed && !is_web) {
        return location.into();
    }
    let rest = without_login(rest);
    let rest = if is_web { rest.split(['?', '#']).next().unwrap_or_default() } else { rest };
    format!("{scheme}{slashes}{rest}").into()
}

fn without_login(rest: &str) -> &str {
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    if let Some(at) = authority.rfind('@') {
        return &rest[at + 1..];
    }
    // A password with a slash that was not escaped looks like a port that is not a number.
    let port = authority.rsplit_once(':').filter(|_| !authority.ends_with(']'));
    match (port, rest.rfind('@')) {
        (Some((_, port)), Some(at)) if port.parse::<u16>().is_err() => &rest[at + 1..],
        _ => rest,
    }
}

/// `text` with [`location`] applied to each URL in it.
pub fn urls_in(text: &str) -> Cow<'_, str> {
    // The punctuation after a URL belongs to the sentence.
    static URL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"[A-Za-z][A-Za-z0-9]*:/\S*[^\s:;,.)`'"]"#).expect("the pattern is ours")
    });
    if !text.contains(":/") {
        return text.into();
    }
    URL.replace_all(text, |url: &Captures| location(&url[0]).into_owned())
}

#[test]
fn logins_and_queries_go_and_the_rest_stays() {
    for (given, wanted) in [
        ("https://me:pw@host:8080/a/b?sig=x", "https://host:8080/a/b"),
        ("HTTP://token@host/a@b#key", "HTTP://host/a@b"),
        ("https://me:p@ss@host?mail=a@b", "https://host"),
        ("s3://id:se/cr+et@bucket/run", "s3://bucket/run"),
        ("http://[::1]/a@b", "http://[::1]/a@b"),
        ("http://host:80/a@b", "http://host:80/a@b"),
        ("gs://bucket/what?", "gs://bucket/what?"),
        ("hf://owner/repo@v1/x", "hf://owner/repo@v1/x"),
        ("/home/https:/me:pw@host/a?sig=x", "/home/https:/host/a"),
        ("C:/me@work/a?b", "C:/me@work/a?b"),
        ("run/a:b@c?d", "run/a:b@c?d"),
    ] {
        assert_eq!(location(given), wanted);
        assert_eq!(urls_in(&format!("in `{given}`: no")), format!("in `{wanted}`: no"));
    }
}
