//! Message lines: one JSON object a line, such as `{"task":7,"payload":"68690a"}`.

mod encoding;
mod parse;
mod print;

pub(crate) use encoding::Encoding;
pub(crate) use parse::LineParser;
pub(crate) use print::LinePrinter;
