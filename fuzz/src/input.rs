//! Turns the fuzzer's bytes into choices, and into files.

use std::io::Write;
use std::path::Path;

use tempfile::NamedTempFile;

/// Once it is used up, every choice is the first, and every part is empty.
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    /// A number below `count`, or 0.
    pub fn below(&mut self, count: usize) -> usize {
        let bytes = count.max(1).ilog(256) + 1;
        (0..bytes).fold(0, |number, _| number << 8 | usize::from(self.byte())) % count.max(1)
    }

    pub fn pick<'b, T>(&mut self, choices: &'b [T]) -> &'b T {
        &choices[self.below(choices.len())]
    }

    /// Mostly a small number, and otherwise one at the edge of a type.
    pub fn number(&mut self) -> u64 {
        const EDGE_BITS: [u8; 8] = [64, 63, 62, 53, 32, 31, 16, 8];
        match self.byte() {
            small @ ..192 => u64::from(small % 16),
            edge => {
                let largest = u64::MAX >> (64 - EDGE_BITS[usize::from(edge % 8)]);
                largest.wrapping_add_signed(*self.pick(&[0, -1, 1]))
            }
        }
    }

    /// Up to 255 bytes.
    pub fn part(&mut self) -> &'a [u8] {
        let length = usize::from(self.byte()).min(self.0.len());
        self.0.split_off(..length).unwrap_or_default()
    }

    /// A valid sample with a few edits, which reaches further into a parser than bytes from nothing do.
    pub fn edited(&mut self, samples: &[impl AsRef<[u8]>]) -> Vec<u8> {
        let mut bytes = self.pick(samples).as_ref().to_vec();
        for _ in 0..self.below(8) {
            let at = self.below(bytes.len() + 1);
            let end = bytes.len().min(at + usize::from(self.byte()));
            let new = match self.below(2) {
                0 => self.part(),
                _ => {
                    let sample = self.pick(samples).as_ref();
                    let rest = &sample[self.below(sample.len())..];
                    &rest[..rest.len().min(self.byte().into())]
                }
            };
            bytes.splice(at..end, new.iter().copied());
        }
        bytes
    }
}

/// A TOML file, for a parser that takes a path.
pub struct Scratch(NamedTempFile);

impl Scratch {
    pub fn new(bytes: &[u8]) -> Self {
        let mut file = NamedTempFile::with_suffix(".toml").unwrap();
        file.write_all(bytes).unwrap();
        Self(file)
    }

    /// The same text as Windows saves it: with CRLF and a byte-order mark, in UTF-8 and in UTF-16.
    pub fn from_windows(bytes: &[u8]) -> Vec<Self> {
        let Some(text) = str::from_utf8(bytes).ok().filter(|it| !it.contains(['\r', '\u{feff}'])) else {
            return Vec::new();
        };
        let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        vec![Self::new(text.as_bytes()), Self::new(&Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)))]
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// What a parser made of this file, without the file's name.
    pub fn anonymous(&self, outcome: impl std::fmt::Debug) -> String {
        format!("{outcome:?}").replace(self.path().to_str().unwrap(), "FILE")
    }
}
