//! Whisper's rules for timestamps, by which a long recording is cut between phrases.
//!
//! A window's tokens are `<start> words <end> <start> words <end> ...`, with times that never go back.

use std::ops::Range;

use crate::generate::sampler::Allowed;

#[derive(Clone, Copy)]
pub struct Timestamps {
    /// The token of time 0. The one before it turns timestamps off.
    pub first: u32,
    /// The token that ends a window. All before it are words.
    pub end_of_text: u32,
    pub latest_start: Option<u32>,
}

/// Some of a window's tokens, and their times in steps of a timestamp. Without an end, it lasts to the window's.
pub struct Phrase {
    pub tokens: Range<usize>,
    pub start: u32,
    pub end: Option<u32>,
}

impl Timestamps {
    fn time(self, token: u32) -> Option<u32> {
        token.checked_sub(self.first)
    }

    /// Narrows what may follow the tokens that a window has so far.
    pub fn restrict(self, chosen: &[u32], allowed: &mut Allowed) {
        let is_time = |back: usize| chosen.len().checked_sub(back).is_none_or(|at| self.time(chosen[at]).is_some());
        let latest = chosen.iter().rfind(|&&token| token >= self.first);
        let off = self.first - 1;
        (allowed.words, allowed.timestamps) = match (latest, is_time(1), is_time(2)) {
            _ if chosen.is_empty() => {
                (0..0, self.first..self.latest_start.map_or(u32::MAX, |time| self.first.saturating_add(time) + 1))
            }
            // A phrase has begun, and needs words.
            (_, true, true) => (0..off, 0..0),
            // One has ended. The next may begin at the same time, or the window end.
            (Some(&latest), true, false) => (self.end_of_text..off, latest..u32::MAX),
            _ => (0..off, latest.map_or(self.first, |latest| latest + 1)..u32::MAX),
        };
    }

    /// The phrases of a window that are whole and, if the last was cut off, the time to go on from.
    pub fn phrases(self, tokens: &[u32]) -> (Vec<Phrase>, Option<u32>) {
        let time = |at: usize| self.time(tokens[at]);
        let mut ends: Vec<_> = (1..tokens.len()).filter(|&at| time(at - 1).and(time(at)).is_some()).collect();
        if ends.is_empty() {
            let end = (0..tokens.len()).rev().find_map(time).filter(|&end| end > 0);
            return (vec![Phrase { tokens: 0..tokens.len(), start: 0, end }], None);
        }
        let is_closed = time(tokens.len() - 1).is_some() && time(tokens.len() - 2).is_none();
        ends.extend(is_closed.then_some(tokens.len()));
        let starts = [0].into_iter().chain(ends.iter().copied());
        let phrase = |(start, &end)| Phrase { tokens: start..end, start: time(start).unwrap_or(0), end: time(end - 1) };
        let phrases: Vec<_> = starts.zip(&ends).map(phrase).collect();
        let next = phrases.last().and_then(|last| last.end).filter(|&end| !is_closed && end > 0);
        (phrases, next)
    }
}
