//! Which leaves a rule is for, and what it calls them.

use regex::{Captures, Regex};
use splashdown_array::Key;
use splashdown_base::{Error, Result};

/// The name of the regex group that orders joined parts, and of the variable that names split ones.
pub(crate) const PART: &str = "part";

#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    /// `None` matches every leaf.
    regex: Option<Regex>,
    replacement: Option<Vec<Piece>>,
}

#[derive(Clone, Debug, PartialEq)]
enum Piece {
    Text(String),
    Group(usize),
    Part,
}

impl Pattern {
    pub fn everything() -> Pattern {
        Pattern { regex: None, replacement: None }
    }

    /// With `splits`, the new name must have `${part}` in it.
    pub fn new(regex: Option<&str>, rename: Option<&str>, splits: bool) -> Result<Pattern> {
        let regex = regex.map(Regex::new).transpose().map_err(|error| {
            let text = error.to_string();
            let why = text.lines().last().unwrap_or_default().trim_start_matches("error: ");
            Error::invalid(format!("the regular expression is wrong: {why}"))
        })?;
        let replacement = match (rename, &regex) {
            (Some(text), Some(regex)) => Some(pieces(text, regex, splits)?),
            (Some(_), None) => return Err(Error::invalid("`rename` needs a `match` to replace")),
            (None, _) => None,
        };
        if splits && !replacement.iter().flatten().any(|piece| *piece == Piece::Part) {
            return Err(Error::invalid("the parts need names: put `${part}` in `rename`"));
        }
        Ok(Pattern { regex, replacement })
    }

    /// The regular expression, which is empty if there is none.
    pub fn text(&self) -> &str {
        self.regex.as_ref().map_or("", Regex::as_str)
    }

    pub fn renames(&self) -> bool {
        self.replacement.is_some()
    }

    pub fn has_part_group(&self) -> bool {
        self.regex.as_ref().is_some_and(|regex| group_called(regex, PART).is_some())
    }

    pub fn matches(&self, name: &str) -> bool {
        self.regex.as_ref().is_none_or(|regex| regex.is_match(name))
    }

    /// What the group `part` matches in `name`.
    pub fn part_in<'a>(&self, name: &'a str) -> &'a str {
        let found = self.regex.as_ref().and_then(|regex| regex.captures(name)?.name(PART));
        found.map_or("", |part| part.as_str())
    }

    /// `name` with each match replaced.
    pub fn rename(&self, name: &str, part: &str) -> String {
        let (Some(regex), Some(pieces)) = (&self.regex, &self.replacement) else {
            return name.to_owned();
        };
        let replace = |groups: &Captures| -> String {
            let texts = pieces.iter().map(|piece| match piece {
                Piece::Text(text) => text,
                Piece::Group(index) => groups.get(*index).map_or("", |group| group.as_str()),
                Piece::Part => part,
            });
            texts.collect()
        };
        regex.replace_all(name, replace).into_owned()
    }
}

fn group_called(regex: &Regex, name: &str) -> Option<usize> {
    regex.capture_names().position(|known| known == Some(name))
}

/// Parses `$1`, `${1}`, `${name}` and `$$`, and Python's `\1` and `\g<name>`. The regex crate's own
/// would read `$1_w` as a group called `1_w`, and put nothing in its place.
fn pieces(text: &str, regex: &Regex, splits: bool) -> Result<Vec<Piece>> {
    let reference = Regex::new(r"\$\$|\$\{(\w+)\}|\\g<(\w+)>|[$\\]([0-9]+)|\$(\w*)");
    let mut pieces = Vec::new();
    let mut end = 0;
    for found in reference.expect("the pattern is ours").captures_iter(text) {
        let whole = found.get_match();
        pieces.push(Piece::Text(text[end..whole.start()].into()));
        end = whole.end();
        pieces.push(match found.iter().skip(1).flatten().next().map(|name| name.as_str()) {
            None => Piece::Text("$".into()),
            Some(PART) if splits => Piece::Part,
            Some(name) => {
                let numbered = name.parse().ok().filter(|&index| index < regex.captures_len());
                let cause =
                    || format!("`{}` in the new name is no group of `{regex}`", whole.as_str());
                Piece::Group(
                    numbered
                        .or(group_called(regex, name))
                        .ok_or_else(|| Error::invalid(cause()))?,
                )
            }
        });
    }
    pieces.push(Piece::Text(text[end..].into()));
    Ok(pieces)
}

/// The path for the new `name` of the leaf at `old`. The keys at either end that the name keeps
/// stay what they were, such as a list's index or a key with dots; the rest is split at its dots.
pub(crate) fn renamed_path(old: &[Key], name: &str) -> Vec<Key> {
    let (mut leading, mut trailing) = (0, 0);
    let mut rest = name;
    for key in old {
        let after = rest.strip_prefix(&*key.text()).and_then(|after| after.strip_prefix('.'));
        let Some(after) = after else { break };
        leading += 1;
        rest = after;
    }
    let mut middle = Some(rest);
    for key in old[leading..].iter().rev() {
        let Some(before) = middle.and_then(|middle| middle.strip_suffix(&*key.text())) else {
            break;
        };
        if !before.is_empty() && !before.ends_with('.') {
            break;
        }
        trailing += 1;
        middle = before.strip_suffix('.');
    }
    [&old[..leading], &middle.map(Key::split).unwrap_or_default(), &old[old.len() - trailing..]]
        .concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_are_spelled_as_in_rust_or_python() {
        for text in ["$2_$1$$", r"\2_\1$$", "${2}_${a}$$", r"\g<2>_\g<a>$$"] {
            let pattern = Pattern::new(Some(r"(?<a>\w)/(\d)"), Some(text), false).unwrap();
            assert_eq!(pattern.rename("x/1.y/2", ""), "1_x$.2_y$", "{text}");
        }
        for text in ["$3", "${b}", "$", "${part}"] {
            assert!(Pattern::new(Some("(a)(b)"), Some(text), false).is_err(), "{text}");
        }
    }

    #[test]
    fn a_rename_keeps_the_keys_that_it_does_not_touch() {
        let old = [Key::from("top"), Key::Index(3), Key::from("a.b"), Key::from("w")];
        let names = |text: &str| Key::split(text);
        assert_eq!(renamed_path(&old, "3.a.b.w"), old[1..]);
        assert_eq!(renamed_path(&old, "top.3.a.b.x.y"), [&old[..3], &names("x.y")].concat());
        assert_eq!(renamed_path(&old, "p.q.3.a.b.w"), [&names("p.q"), &old[1..]].concat());
        assert_eq!(renamed_path(&old, "top.3.ww"), [&old[..2], &names("ww")].concat());
        assert_eq!(renamed_path(&old, "top.13.a.b.w")[1], Key::from("13"));
    }
}
