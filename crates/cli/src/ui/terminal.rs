//! Printing. Colour reaches only a terminal, and text from a file never reaches it as control codes.

use std::{
    fmt::{self, Display},
    io::{self, BufWriter, Write},
    sync::LazyLock,
};

use anstyle::{AnsiColor, Style};
use indicatif::MultiProgress;
use splashdown_base::redact;

use unicode_width::UnicodeWidthStr;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const BRANCH: Style = AnsiColor::Blue.on_default().bold();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const CAUTION: Style = AnsiColor::Yellow.on_default().bold();

/// The progress bars that are on show. A message hides them for a moment, so that it is not drawn over.
pub static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// The spaces that fill `text` up to so many columns. `format!` would count characters instead, and
/// a character of Chinese or an emoji takes two columns.
pub fn padding(text: &str, columns: usize) -> String {
    " ".repeat(columns.saturating_sub(text.width()))
}

/// Text from a file, with control characters escaped. It can be padded like a string.
pub struct Safe<T>(pub T);

/// Whether a terminal might act on `c`, or reorder the text around it, instead of showing it.
pub fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

impl<T: Display> Display for Safe<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.0.to_string();
        if text.contains(is_unsafe) {
            let escape =
                |c: char| if is_unsafe(c) { c.escape_default().collect() } else { c.to_string() };
            text = text.chars().map(escape).collect();
        }
        f.pad(&text)
    }
}

/// Text for standard output in a style, which is dropped unless that is a terminal.
pub struct Styled<T>(pub Style, pub T);

impl<T: Display> Display for Styled<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        static COLOUR: LazyLock<bool> = LazyLock::new(|| {
            anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never
        });
        let style = if *COLOUR { self.0 } else { Style::new() };
        write!(f, "{style}")?;
        self.1.fmt(f)?;
        write!(f, "{style:#}")
    }
}

/// Gives `print` a buffered standard output. A closed pipe ends it quietly.
pub fn print(print: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match print(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        done => done,
    }
}

/// Tells the user something on standard error, in one line.
pub fn note(message: impl Display) {
    say(Style::new(), "", Safe(message));
}

pub fn warn(message: impl Display) {
    say(CAUTION, "warning: ", Safe(message));
}

/// An error may list its details on further lines, which are indented.
pub fn error(message: impl Display) {
    const BREAK: &str = "\n  ";
    let lines: Vec<_> = message.to_string().split(BREAK).map(|l| Safe(l).to_string()).collect();
    say(BAD, "error: ", lines.join(BREAK));
}

fn say(style: Style, label: &str, message: impl Display) {
    let message = message.to_string();
    let message = redact::urls_in(&message);
    BARS.suspend(|| {
        // If standard error is closed, there is nowhere to report that.
        let _ = writeln!(anstream::stderr(), "{style}{label}{style:#}{message}");
    });
}
