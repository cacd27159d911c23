//! `completions` and `man`: both come from the definitions of the flags.

use std::{io::Write, path::PathBuf};

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Outcome};
use crate::ui::{output, terminal};

/// Print a script that completes commands and flags in a shell
#[derive(clap::Args)]
#[command(after_help = "Examples:
  splashdown completions bash > ~/.local/share/bash-completion/completions/splashdown
  splashdown completions fish > ~/.config/fish/completions/splashdown.fish")]
pub struct Completions {
    /// The shell
    shell: Shell,
}

/// Write a man page for each command
#[derive(clap::Args)]
#[command(after_help = "Example:\n  splashdown man ~/.local/share/man/man1")]
pub struct Man {
    /// The folder to write them in, which is made if need be
    folder: PathBuf,
    /// Replace the pages that are there
    #[arg(long)]
    force: bool,
}

pub fn completions(args: &Completions) -> Result<Outcome> {
    // The script goes into memory first, because the generator panics if it cannot write, as when a
    // pipe is closed.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "splashdown", &mut script);
    terminal::print(|out| out.write_all(&script))?;
    Ok(Outcome::Done)
}

pub fn man(Man { folder, force }: &Man) -> Result<Outcome> {
    std::fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let mut program = Cli::command().disable_help_subcommand(true);
    program.build();
    let commands: Vec<_> = [&program].into_iter().chain(program.get_subcommands()).collect();
    let file_of = |command: &clap::Command| {
        folder.join(clap_mangen::Man::new(command.clone()).get_filename())
    };
    commands.iter().try_for_each(|command| output::check_new(&file_of(command), *force))?;
    for &command in &commands {
        // The examples are taken out and added below, because the generator would run them together
        // as one paragraph.
        let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let page = clap_mangen::Man::new(command.clone().after_help(None::<&str>))
            .source(concat!("splashdown ", env!("CARGO_PKG_VERSION")));
        output::write_file(&file_of(command), *force, |out| {
            page.render(out)?;
            let examples = examples.replace('\\', r"\e").replace('-', r"\-").replace('\'', r"\(aq");
            Ok(writeln!(out, ".SH NOTES\n.nf\n{examples}\n.fi")?)
        })?;
    }
    terminal::note(format_args!("wrote {} pages in {}", commands.len(), folder.display()));
    Ok(Outcome::Done)
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn the_flags_are_those_of_the_snapshot() {
        let mut program = Cli::command();
        program.build();
        let line = |command: &clap::Command| {
            let spellings = command.get_arguments().flat_map(|flag| {
                let long = flag.get_long_and_visible_aliases().into_iter().flatten();
                long.map(|name| format!("--{name}"))
                    .chain(flag.get_short().map(|c| format!("-{c}")))
            });
            let mut spellings: Vec<_> = spellings.collect();
            spellings.sort();
            format!("{} {}", command.get_name(), spellings.join(" "))
        };
        let commands = program.get_subcommands().filter(|command| command.get_name() != "help");
        let now: Vec<_> = commands.map(line).collect();
        let mut snapshot: Vec<_> = include_str!("../flags_snapshot.txt").lines().collect();
        snapshot.retain(|line| cfg!(feature = "gpu") || !line.starts_with("devices"));
        assert!(
            now == snapshot,
            "the snapshot is out of date; the flags are now:\n{}",
            now.join("\n")
        );
    }

    #[test]
    fn every_command_has_an_example_and_every_example_parses() {
        Cli::command().debug_assert();
        for command in Cli::command().get_subcommands() {
            let (name, help) = (command.get_name(), command.clone().render_help().to_string());
            let (_, examples) = help.split_once("\nExample").unwrap_or(("", ""));
            assert!(examples.contains(&format!("splashdown {name}")), "{name} has no example");
            for example in
                examples.lines().filter_map(|line| line.find("splashdown ").map(|at| &line[at..]))
            {
                let words = example.split_whitespace().take_while(|&word| word != ">");
                if let Err(error) = Cli::try_parse_from(words.map(|word| word.trim_matches('\''))) {
                    panic!("{example}\n{error}");
                }
            }
        }
    }
}
