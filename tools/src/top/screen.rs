//! The whole terminal, for as long as it is borrowed.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result};
use crossterm::cursor::{Hide, MoveTo, Show};
use crossterm::event::{self, KeyCode, KeyModifiers};
use crossterm::style::{Print, PrintStyledContent, Stylize};
use crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{execute, queue};

use super::view::{Line, Style, cut};
use crate::console;

pub(super) enum Key {
    Quit,
    SwitchRows,
    Redraw,
}

/// Dropping it gives the terminal back as it was.
pub(super) struct Screen(());

impl Screen {
    pub(super) fn enter() -> Result<Self> {
        terminal::enable_raw_mode().context("cannot take over the terminal: try --count")?;
        let screen = Self(());
        execute!(io::stdout(), EnterAlternateScreen, Hide)?;
        Ok(screen)
    }

    pub(super) fn key(&mut self) -> Result<Option<Key>> {
        if !event::poll(Duration::ZERO)? {
            return Ok(None);
        }
        let key = event::read()?.as_key_press_event().map(|key| (key.code, key.modifiers));
        Ok(Some(match key {
            Some((KeyCode::Char('q') | KeyCode::Esc, _)) => Key::Quit,
            Some((KeyCode::Char('c'), KeyModifiers::CONTROL)) => Key::Quit,
            Some((KeyCode::Char('t'), _)) => Key::SwitchRows,
            _ => Key::Redraw,
        }))
    }

    /// `compose` gets the width. One write replaces the last view, so nothing flickers.
    pub(super) fn draw(&mut self, compose: impl FnOnce(usize) -> Vec<Line>) -> Result<()> {
        let (width, height) = terminal::size()?;
        let (mut lines, room) = (compose(width.into()), usize::from(height.saturating_sub(1)));
        let footer = match lines.len().saturating_sub(room) {
            0 => "t tasks or components   q quit".into(),
            hidden => format!("{hidden} more lines   t tasks or components   q quit"),
        };
        lines.resize_with(room, || Line::new(Style::Plain, ""));
        lines.push(Line::new(Style::Plain, footer));

        let mut frame = Vec::new();
        for (row, Line { text, style }) in (0..).zip(lines) {
            let text = cut(&text, width.into());
            queue!(frame, MoveTo(0, row), Clear(ClearType::CurrentLine))?;
            match style {
                Style::Plain => queue!(frame, Print(text))?,
                Style::Heading => queue!(frame, PrintStyledContent(text.reverse()))?,
                Style::Alert => queue!(frame, PrintStyledContent(text.red().bold()))?,
            }
        }
        console::print(&frame)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // A terminal that refuses these has gone.
        execute!(io::stdout(), Show, LeaveAlternateScreen).ok();
        terminal::disable_raw_mode().ok();
    }
}
