//! Formats tables and coloured lines for a person to read.

use std::ffi::OsStr;
use std::io::IsTerminal;

use clap::builder::styling::{AnsiColor, Style};
use comfy_table::{Table, presets};

/// How a line is highlighted. Its words say the same, so nothing is lost without colour.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LineStyle {
    Plain,
    Heading,
    Warning,
    Error,
}

#[derive(Clone, Copy)]
pub struct TextRenderer {
    pub coloured: bool,
}

impl TextRenderer {
    pub fn of_stdout() -> Self {
        let no_color = std::env::var_os("NO_COLOR");
        let coloured = is_screen() && no_color.as_deref().is_none_or(OsStr::is_empty);
        Self { coloured }
    }

    /// The text ends in a newline.
    pub fn line(self, line_style: LineStyle, text: &str) -> String {
        let style = match line_style {
            LineStyle::Heading if self.coloured => Style::new().bold(),
            LineStyle::Warning if self.coloured => AnsiColor::Yellow.on_default(),
            LineStyle::Error if self.coloured => AnsiColor::Red.on_default(),
            _ => Style::new(),
        };
        format!("{style}{}{style:#}\n", printable(text))
    }

    /// Lays the table out as kubectl does.
    pub fn table(self, heading: &[&str], rows: Vec<(LineStyle, Vec<String>)>) -> String {
        let mut table = Table::new();
        table.load_style(presets::NOTHING);
        table.add_row(heading.to_vec());
        let mut line_styles = vec![LineStyle::Heading];
        for (line_style, cells) in rows {
            line_styles.push(line_style);
            table.add_row(Vec::from_iter(cells.iter().map(|it| printable(it))));
        }
        for column in table.column_iter_mut() {
            column.set_padding((0, 3));
        }
        let lines = table.lines().zip(line_styles);
        (lines.map(|(line, line_style)| self.line(line_style, line.trim_end()))).collect()
    }
}

/// Whether standard output understands escape sequences.
pub fn is_screen() -> bool {
    std::io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|it| it != "dumb")
}

/// Removes control characters, since a message can quote a member's API server, which must not be
/// able to control the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_renderer_writes_escapes() {
        let row = |line_style, name: &str| (line_style, vec![name.to_owned(), "1".to_owned()]);
        let rows = || {
            vec![
                row(LineStyle::Plain, "a\x1b[2J\nb"),
                row(LineStyle::Error, "c"),
            ]
        };
        let table = |coloured| TextRenderer { coloured }.table(&["NAME", "N"], rows());
        assert_eq!(table(false), "NAME      N\na [2J b   1\nc         1\n");
        assert!(table(true).ends_with("\na [2J b   1\n\x1b[31mc         1\x1b[0m\n"));
    }
}
