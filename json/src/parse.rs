use std::borrow::Cow;
use std::fmt;

use crate::plain::{copy_plain, plain_length};
use crate::{Object, Value};

const TOO_DEEP: &str = "nested more than";

/// Reads exactly one JSON value, nested at most `depth_max` levels, and sorts each object's keys.
pub fn parse(text: &str, depth_max: usize) -> Result<Value<'_>, Error> {
    Parser { text, at: 0, depth_max, keeps_order: false }.document()
}

/// Like [`parse`], but each object keeps its members in the order in which they were sent.
pub fn parse_in_order(text: &str, depth_max: usize) -> Result<Value<'_>, Error> {
    Parser { text, at: 0, depth_max, keeps_order: true }.document()
}

/// Why a text is not strict JSON. It may quote a key, but never a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// Where reading stopped, in bytes from the start.
    pub offset: usize,
    /// What is wrong there.
    pub cause: Cow<'static, str>,
}

impl Error {
    /// Whether the text was refused for its depth, and may otherwise be sound.
    pub fn is_too_deep(&self) -> bool {
        self.cause.starts_with(TOO_DEEP)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at byte {}", self.cause, self.offset)
    }
}

impl std::error::Error for Error {}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    depth_max: usize,
    keeps_order: bool,
}

impl<'a> Parser<'a> {
    fn document(mut self) -> Result<Value<'a>, Error> {
        let value = self.value(0)?;
        match self.next_token() {
            None => Ok(value),
            Some(_) => Err(self.error("text after the end of the value")),
        }
    }

    fn value(&mut self, depth: usize) -> Result<Value<'a>, Error> {
        match self.next_token() {
            Some(b'{' | b'[') if depth == self.depth_max => {
                Err(self.error(format!("{TOO_DEEP} {depth} levels deep")))
            }
            Some(b'{') => self.object(depth + 1),
            Some(b'[') => self.list(depth + 1),
            Some(b'"') => self.string().map(Value::String),
            Some(b'-' | b'0'..=b'9') => self.number(),
            _ if self.eat_word("true") => Ok(Value::Bool(true)),
            _ if self.eat_word("false") => Ok(Value::Bool(false)),
            _ if self.eat_word("null") => Ok(Value::Null),
            _ => Err(self.error("expected a value")),
        }
    }

    fn object(&mut self, depth: usize) -> Result<Value<'a>, Error> {
        let mut members = Vec::new();
        while self.has_next(b'}', members.is_empty())? {
            if self.next_token() != Some(b'"') {
                return Err(self.error("expected a key in double quotes"));
            }
            let key = self.string()?;
            if self.next_token() != Some(b':') {
                return Err(self.error("expected `:`"));
            }
            self.at += 1;
            members.push((key, self.value(depth)?));
        }
        let object =
            if self.keeps_order { Object::in_order(members) } else { Object::sorted(members) };
        match object.repeated_key() {
            Some(key) => {
                let key: String = key.chars().take(64).collect();
                Err(self.error(format!("the key {key:?} appears twice in the object that ends")))
            }
            None => Ok(Value::Object(object)),
        }
    }

    fn list(&mut self, depth: usize) -> Result<Value<'a>, Error> {
        let mut items = Vec::new();
        while self.has_next(b']', items.is_empty())? {
            items.push(self.value(depth)?);
        }
        Ok(Value::List(items))
    }

    /// Steps over the opening bracket or a comma, or else over `close`.
    fn has_next(&mut self, close: u8, first: bool) -> Result<bool, Error> {
        self.at += usize::from(first);
        let token = self.next_token();
        if self.eat(close) {
            Ok(false)
        } else if first || self.eat(b',') {
            Ok(true)
        } else if token.is_none() {
            Err(self.error(format!("the text ends before `{}`", char::from(close))))
        } else {
            Err(self.error(format!("expected `,` or `{}`", char::from(close))))
        }
    }

    fn number(&mut self) -> Result<Value<'a>, Error> {
        let start = self.at;
        self.eat(b'-');
        if !self.eat(b'0') {
            self.digits()?;
        } else if self.peek().is_some_and(|byte| byte.is_ascii_digit()) {
            return Err(self.error("a number has a leading zero"));
        }
        if self.eat(b'.') {
            self.digits()?;
        }
        if self.eat(b'e') || self.eat(b'E') {
            _ = self.eat(b'+') || self.eat(b'-');
            self.digits()?;
        }
        Ok(Value::Number(self.since(start).into()))
    }

    fn digits(&mut self) -> Result<(), Error> {
        let count = self.rest().iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count == 0 { Err(self.error("expected a digit")) } else { Ok(()) }
    }

    fn string(&mut self) -> Result<Cow<'a, str>, Error> {
        self.at += 1;
        let start = self.at;
        self.at += plain_length(self.rest());
        let mut text = Cow::Borrowed(self.since(start));
        loop {
            if self.eat(b'"') {
                return Ok(text);
            } else if self.eat(b'\\') {
                let owned = text.to_mut();
                owned.push(self.escape()?);
                self.at += copy_plain(self.text.split_at(self.at).1, owned);
            } else if self.peek().is_some() {
                return Err(self.error("a control character in a string is not escaped"));
            } else {
                return Err(self.error("a string is not closed"));
            }
        }
    }

    fn escape(&mut self) -> Result<char, Error> {
        let resolved = match self.peek() {
            Some(byte @ (b'"' | b'\\' | b'/')) => char::from(byte),
            Some(b'b') => '\u{8}',
            Some(b'f') => '\u{c}',
            Some(b'n') => '\n',
            Some(b'r') => '\r',
            Some(b't') => '\t',
            Some(b'u') => return self.unicode_escape(),
            _ => return Err(self.error("unknown escape")),
        };
        self.at += 1;
        Ok(resolved)
    }

    fn unicode_escape(&mut self) -> Result<char, Error> {
        let first = self.code_unit()?;
        let is_pair = (0xd800..0xdc00).contains(&first) && self.eat(b'\\');
        let second = if is_pair { Some(self.code_unit()?) } else { None };
        let decoded = char::decode_utf16([first].into_iter().chain(second)).next();
        decoded.and_then(Result::ok).ok_or_else(|| self.error("half of a surrogate pair"))
    }

    fn code_unit(&mut self) -> Result<u16, Error> {
        let digits = self.text.get(self.at..self.at + 5).and_then(|text| text.strip_prefix('u'));
        let unit = digits
            .filter(|digits| !digits.starts_with('+'))
            .and_then(|digits| u16::from_str_radix(digits, 16).ok())
            .ok_or_else(|| self.error("expected `\\u` and four hex digits"))?;
        self.at += 5;
        Ok(unit)
    }

    fn next_token(&mut self) -> Option<u8> {
        while let Some(b' ' | b'\t' | b'\n' | b'\r') = self.peek() {
            self.at += 1;
        }
        self.peek()
    }

    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn eat_word(&mut self, word: &str) -> bool {
        let found = self.rest().starts_with(word.as_bytes());
        self.at += if found { word.len() } else { 0 };
        found
    }

    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    fn rest(&self) -> &'a [u8] {
        self.text.as_bytes().get(self.at..).unwrap_or_default()
    }

    #[expect(clippy::string_slice, reason = "the parser stops only beside ASCII bytes")]
    fn since(&self, start: usize) -> &'a str {
        &self.text[start..self.at]
    }

    fn error(&self, cause: impl Into<Cow<'static, str>>) -> Error {
        Error { offset: self.at, cause: cause.into() }
    }
}
