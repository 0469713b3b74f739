//! Tables and colour, for a person.

use std::ffi::OsStr;
use std::io::IsTerminal;

use clap::builder::styling::{AnsiColor, Style};
use comfy_table::{Table, presets};

/// How much a line matters. Its words say the same, so nothing is lost without colour.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Heading,
    Warning,
    Alarm,
}

#[derive(Clone, Copy)]
pub struct Palette {
    pub coloured: bool,
}

impl Palette {
    pub fn of_stdout() -> Self {
        let no_color = std::env::var_os("NO_COLOR");
        let coloured = is_screen() && no_color.as_deref().is_none_or(OsStr::is_empty);
        Self { coloured }
    }

    /// The text ends in a newline.
    pub fn line(self, tone: Tone, text: &str) -> String {
        let style = match tone {
            Tone::Heading if self.coloured => Style::new().bold(),
            Tone::Warning if self.coloured => AnsiColor::Yellow.on_default(),
            Tone::Alarm if self.coloured => AnsiColor::Red.on_default(),
            _ => Style::new(),
        };
        format!("{style}{}{style:#}\n", printable(text))
    }

    /// Laid out as kubectl does.
    pub fn table(self, heading: &[&str], rows: Vec<(Tone, Vec<String>)>) -> String {
        let mut table = Table::new();
        table.load_style(presets::NOTHING);
        table.add_row(heading.to_vec());
        let mut tones = vec![Tone::Heading];
        for (tone, cells) in rows {
            tones.push(tone);
            table.add_row(Vec::from_iter(cells.iter().map(|it| printable(it))));
        }
        for column in table.column_iter_mut() {
            column.set_padding((0, 3));
        }
        let lines = table.lines().zip(tones);
        (lines.map(|(line, tone)| self.line(tone, line.trim_end()))).collect()
    }
}

/// Whether standard output understands escape sequences.
pub fn is_screen() -> bool {
    std::io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|it| it != "dumb")
}

/// A message can quote a member's API server, which must not get to steer the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_palette_writes_escapes() {
        let row = |tone, name: &str| (tone, vec![name.to_owned(), "1".to_owned()]);
        let rows = || vec![row(Tone::Plain, "a\x1b[2J\nb"), row(Tone::Alarm, "c")];
        let table = |coloured| Palette { coloured }.table(&["NAME", "N"], rows());
        assert_eq!(table(false), "NAME      N\na [2J b   1\nc         1\n");
        assert!(table(true).ends_with("\na [2J b   1\n\x1b[31mc         1\x1b[0m\n"));
    }
}
