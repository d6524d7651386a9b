//! `--split-input-file` and `--verify-diagnostics`, which work as in `mlir-opt`.

use itertools::Itertools;
use vitric::{Error, ErrorKind, Result};

const MARKER: &str = "// -----";

/// A message, or the part of one that a comment expects, and the line that it is about.
type Diagnostic<'a> = (usize, &'a str);

/// The pieces between the markers. Each starts with empty lines, so that its lines keep their numbers.
pub fn pieces(text: &str) -> Vec<String> {
    let mut pieces = vec![String::new()];
    for (before, line) in text.lines().enumerate() {
        match pieces.last_mut().filter(|_| line.trim() != MARKER) {
            Some(piece) => piece.extend([line, "\n"]),
            None => pieces.push("\n".repeat(before + 1)),
        }
    }
    pieces
}

/// The results of the pieces as one text.
pub fn join(results: &[Vec<u8>]) -> Vec<u8> {
    results.join(format!("{MARKER}\n").as_bytes())
}

/// Whether there is anything besides comments.
pub fn has_code(piece: &str) -> bool {
    piece.lines().map(str::trim).any(|line| !line.is_empty() && !line.starts_with("//"))
}

/// What follows `expected-error` in a line's comment.
fn designator(line: &str) -> Option<&str> {
    Some(line.split_once("//")?.1.split_once("expected-error")?.1)
}

fn expected(piece: &str) -> Result<Vec<Diagnostic<'_>>> {
    let lines = piece.lines().collect_vec();
    let parse = |own: usize, rest| {
        let (place, text) = str::split_once(rest, "{{")?;
        let is_plain = |line: &usize| designator(lines[*line]).is_none();
        let line = match place.trim() {
            "" => own,
            "@below" => (own..lines.len()).find(is_plain)?,
            "@above" => (0..own).rfind(is_plain)?,
            offset => own.checked_add_signed(offset.strip_prefix('@')?.parse().ok()?)?,
        };
        Some((line + 1, text.rsplit_once("}}")?.0))
    };
    let comments = lines.iter().enumerate().filter_map(|(own, line)| Some((own, designator(line)?)));
    let form = "`expected-error`, then perhaps `@below`, `@above` or `@+N`, then `{{text}}`";
    let malformed = |own: usize| Error::new(ErrorKind::File, format!("line {}: expected {form}", own + 1));
    comments.map(|(own, rest)| parse(own, rest).ok_or_else(|| malformed(own))).collect()
}

/// Each line of an error is one diagnostic for each position that it names.
fn produced(message: &str) -> Vec<Diagnostic<'_>> {
    let numbers = |text: &'_ str| -> Vec<usize> {
        text.split("line ").skip(1).filter_map(|rest| rest.split_once(", column")?.0.parse().ok()).collect()
    };
    let placed =
        message.lines().flat_map(|text| numbers(text).into_iter().map(move |line| (line, text.trim()))).collect_vec();
    if placed.is_empty() && !message.is_empty() { vec![(0, message)] } else { placed }
}

/// Succeeds if a piece's comments and its error, if it has one, match one for one.
pub fn verify(piece: &str, error: Option<&Error>) -> Result<()> {
    let (mut expected, message) = (expected(piece)?, error.map(Error::to_string).unwrap_or_default());
    let mut faults = Vec::new();
    for (line, text) in produced(&message) {
        match expected.iter().position(|&(own, part)| own == line && text.contains(part)) {
            Some(found) => _ = expected.remove(found),
            None => faults.push(format!("unexpected error: {text}")),
        }
    }
    faults
        .extend(expected.iter().map(|(line, part)| format!("line {line}: expected error \"{part}\" was not produced")));
    if faults.is_empty() { Ok(()) } else { Err(Error::new(ErrorKind::File, faults.join("\n"))) }
}
