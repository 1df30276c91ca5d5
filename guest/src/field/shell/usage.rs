//! One entry of a shell field's `ask_unless`, such as `head [-n=NUMBER -q] PATH...`.

use super::slots::{SLOTS, Slot, is_number};

pub(super) struct Usage<'u> {
    /// The program, and then each word that must follow it.
    stages: Vec<Stage<'u>>,
    operands: Vec<Slot>,
    /// The last operand may stand any number of times.
    repeats: bool,
}

struct Stage<'u> {
    /// With `|` between them.
    names: &'u str,
    /// Those that may follow it, each with what its value may be.
    options: Vec<(&'u str, Option<Slot>)>,
}

/// What a command that fits a rule still depends on.
#[derive(Default)]
pub(super) struct Reading<'w> {
    pub(super) paths: Vec<String>,
    /// The paths of which it shows no more than that they exist.
    pub(super) names: Vec<String>,
    /// The command that it runs in turn.
    pub(super) wrapped: Option<&'w [String]>,
    /// An option has given the `PATTERN`, so no operand does.
    has_pattern: bool,
    has_path_option: bool,
}

impl<'u> Usage<'u> {
    pub(super) fn parse(entry: &'u str) -> Result<Self, String> {
        let mut usage = Self { stages: Vec::new(), operands: Vec::new(), repeats: false };
        let mut is_in_brackets = false;
        for word in entry.split_whitespace() {
            is_in_brackets |= word.starts_with('[');
            if usage.repeats || usage.operands.contains(&Slot::Command) {
                return Err(format!("`{word}` follows an operand that takes all the other words"));
            } else if is_in_brackets {
                usage.add_option(word.trim_matches(['[', ']']))?;
            } else {
                usage.add_word(word)?;
            }
            is_in_brackets &= !word.ends_with(']');
        }
        match (is_in_brackets, usage.stages.is_empty()) {
            (true, _) => Err("a `[` is not closed".into()),
            (_, true) => Err("this names no program".into()),
            _ => Ok(usage),
        }
    }

    fn add_option(&mut self, word: &'u str) -> Result<(), String> {
        let stage = self.stages.last_mut().filter(|_| self.operands.is_empty());
        let stage = stage.ok_or("options stand after the program, and before the operands")?;
        let (name, value) = word.split_once('=').map_or((word, None), |(a, b)| (a, Some(b)));
        let slot = value.map(|value| Slot::named(value).ok_or_else(|| no_placeholder(value)));
        if name.starts_with('-') && !name.trim_matches('-').is_empty() && !name.contains('*') {
            stage.options.push((name, slot.transpose()?));
        } else if !word.is_empty() {
            return Err(format!("`{word}` is no option; operands stand outside the brackets"));
        }
        Ok(())
    }

    fn add_word(&mut self, word: &'u str) -> Result<(), String> {
        let name = word.strip_suffix("...").filter(|name| name.ends_with(char::is_uppercase));
        match (Slot::named(name.unwrap_or(word)), name) {
            (Some(_), _) if self.stages.is_empty() => return Err("this names no program".into()),
            (Some(slot), _) => {
                self.operands.push(slot);
                self.repeats = name.is_some();
            }
            (None, Some(name)) => return Err(no_placeholder(name)),
            (None, None) => {
                check_literal(word)?;
                if !self.operands.is_empty() {
                    return Err(format!("`{word}` must stand before the operands"));
                }
                self.stages.push(Stage { names: word, options: Vec::new() });
            }
        }
        Ok(())
    }

    pub(super) fn names_paths(&self) -> bool {
        let values =
            self.stages.iter().flat_map(|stage| &stage.options).filter_map(|(_, slot)| *slot);
        values.chain(self.operands.iter().copied()).any(Slot::names_paths)
    }

    /// `None` if the command does not fit.
    pub(super) fn read<'w>(&self, words: &'w [String]) -> Option<Reading<'w>> {
        let (mut reading, mut rest, mut stage) = (Reading::default(), words, None::<&Stage<'_>>);
        for next in &self.stages {
            while !is_among(next.names, rest.first()?) {
                stage?.take_option(&mut rest, &mut reading)?;
            }
            (rest, stage) = (rest.get(1..)?, Some(next));
        }

        let (mut operands, mut has_options) = (Vec::new(), true);
        while let Some((word, after)) = rest.split_first() {
            let slot = self.operand(operands.len(), false);
            let is_option = word.starts_with('-') && slot != Some(Slot::Any);
            if slot == Some(Slot::Command) && !(is_option && operands.is_empty()) {
                reading.wrapped = Some(rest);
                break;
            } else if is_option && has_options && word == "--" {
                (has_options, rest) = (false, after);
            } else if is_option && has_options {
                stage?.take_option(&mut rest, &mut reading)?;
            } else {
                operands.push(word);
                rest = after;
            }
        }
        for (index, word) in operands.into_iter().enumerate() {
            let slot = self.operand(index, reading.has_pattern)?;
            // Some programs, such as `find`, read options even after `--`.
            if word.starts_with('-') && !matches!(slot, Slot::Any | Slot::Pattern) {
                return None;
            }
            reading.take_word(slot, word)?;
        }
        // Without its command, a wrapper such as `env` does something else.
        (reading.wrapped.is_some() == self.operands.contains(&Slot::Command)).then_some(reading)
    }

    fn operand(&self, index: usize, has_pattern: bool) -> Option<Slot> {
        let mut slots = self.operands.iter().filter(|slot| !has_pattern || **slot != Slot::Pattern);
        let last = slots.clone().next_back().filter(|_| self.repeats);
        slots.nth(index).or(last).copied()
    }
}

impl Stage<'_> {
    /// Takes the first word, and the next one too if that is its value.
    fn take_option(&self, rest: &mut &[String], reading: &mut Reading<'_>) -> Option<()> {
        let word = rest.split_off_first()?.as_str();
        if self.is_flag("-NUMBER")
            && word.starts_with('-')
            && is_number(word)
            && word.ends_with(|c: char| c.is_ascii_digit())
        {
            return Some(());
        }
        if word.starts_with("--") || self.options.iter().any(|(name, _)| *name == word) {
            return match word.split_once('=') {
                Some((name, value)) => reading.take_value(self.value_of(name)?, value),
                None => self.take_whole(word, rest, reading),
            };
        }
        let mut letters = word.strip_prefix('-').filter(|letters| !letters.is_empty())?.chars();
        while let Some(letter) = letters.next() {
            let (name, attached) = (format!("-{letter}"), letters.as_str());
            match self.value_of(&name) {
                _ if attached.is_empty() => return self.take_whole(&name, rest, reading),
                // Nobody would look for a link in the middle of a word.
                Some(Slot::Path | Slot::Name) => return None,
                Some(slot) => return reading.take_value(slot, attached),
                None if self.is_flag(&name) => {}
                None => return None,
            }
        }
        None
    }

    /// An option that is listed both with a value and without one never takes the next word.
    fn take_whole(
        &self,
        name: &str,
        rest: &mut &[String],
        reading: &mut Reading<'_>,
    ) -> Option<()> {
        if self.is_flag(name) {
            return Some(());
        }
        let slot = self.value_of(name)?;
        match rest.split_off_first() {
            // A program that looks for options in two passes would take it for one.
            Some(value)
                if value.starts_with('-') && !matches!(slot, Slot::Number | Slot::Letter) =>
            {
                None
            }
            Some(value) => reading.take_value(slot, value),
            None => Some(()),
        }
    }

    fn is_flag(&self, name: &str) -> bool {
        self.options.contains(&(name, None))
    }

    fn value_of(&self, wanted: &str) -> Option<Slot> {
        self.options.iter().filter(|(name, _)| *name == wanted).find_map(|(_, slot)| *slot)
    }
}

impl Reading<'_> {
    fn take_value(&mut self, slot: Slot, value: &str) -> Option<()> {
        self.has_pattern |= slot == Slot::Pattern;
        // A second `-C` starts from the first one's folder.
        if slot == Slot::Path && std::mem::replace(&mut self.has_path_option, true) {
            return None;
        }
        self.take_word(slot, value)
    }

    fn take_word(&mut self, slot: Slot, word: &str) -> Option<()> {
        let found = if slot == Slot::Name { &mut self.names } else { &mut self.paths };
        found.extend(slot.paths_in(word)?);
        Some(())
    }
}

pub(super) fn is_among(names: &str, word: &str) -> bool {
    names.split('|').any(|name| name == word)
}

pub(super) fn check_literal(word: &str) -> Result<(), String> {
    if word.contains(['*', '?', '"', '\'', '&', ';', '[', ']', '<', '>']) || is_among(word, "") {
        return Err(format!(
            "`{word}` is no plain word; a rule matches the words of one command, never characters"
        ));
    }
    Ok(())
}

fn no_placeholder(name: &str) -> String {
    format!("`{name}` is no placeholder; those are {}", SLOTS.map(|(name, _)| name).join(", "))
}
