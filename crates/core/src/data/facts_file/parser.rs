//! The parser of `.facts` files.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use logos::Logos;

use super::lexer::Token;
use crate::data::ids::{BATCH_ROWS, Ids};
use crate::data::{ElementId, Feature, NamedDatabase, Relation, Schema, Violation};
use crate::error::{Error, ErrorKind, Result, Source};
use crate::number::FeatureValue;

/// The kind of item in which a value occurs.
#[derive(Clone, Copy, PartialEq)]
pub enum Item {
    Fact(Relation),
    Feature(Feature),
    Value,
    Root,
}

/// A batch of value occurrences. `ids` and `items` have one entry per occurrence.
#[derive(Default)]
pub struct Batch {
    pub ids: Ids,
    pub items: Vec<Item>,
    /// The coordinates and byte range of each feature item.
    pub feature_rows: Vec<(Vec<FeatureValue>, Range<usize>)>,
}

pub struct FactsParser<'a> {
    source: &'a Arc<Source>,
    schema: &'a Schema,
    tokens: std::iter::Peekable<logos::SpannedIter<'a, Token>>,
    /// The name and byte range of each value in the current item.
    arguments: Vec<(Cow<'a, str>, Range<usize>)>,
    /// The coordinates in the current item, if it is a feature.
    coordinates: Vec<FeatureValue>,
    /// The name and relation of the previous fact, which the next fact is likely to share.
    cached_relation: Option<(&'a str, Relation)>,
    root: Option<Cow<'a, str>>,
}

impl<'a> FactsParser<'a> {
    pub fn new(source: &'a Arc<Source>, schema: &'a Schema) -> Self {
        let tokens = Token::lexer(&source.text).spanned().peekable();
        Self {
            source,
            schema,
            tokens,
            arguments: Vec::new(),
            coordinates: Vec::new(),
            cached_relation: None,
            root: None,
        }
    }

    /// Parses the file, and passes every value occurrence to `send` in batches.
    pub(super) fn parse_batches(mut self, send: &mut dyn FnMut(Batch) -> Result<()>) -> Result<()> {
        let mut batch = Batch::default();
        while self.peek().is_some() {
            let (item, bytes) = self.parse_item()?;
            if let Item::Feature(_) = item {
                batch.feature_rows.push((std::mem::take(&mut self.coordinates), bytes));
            }
            for (name, _) in &self.arguments {
                batch.ids.push(name);
                batch.items.push(item);
            }
            if batch.items.len() >= BATCH_ROWS {
                send(std::mem::take(&mut batch))?;
            }
        }
        send(batch)
    }

    /// Returns the error for `violation`. Finds its span by parsing the file again, so that no spans are stored for a
    /// valid file.
    pub fn locate_violation(mut self, violation: &Violation, data: &NamedDatabase) -> Result<Error> {
        let get_name = |&value: &ElementId| &data.names[value as usize];
        let mut unlocated_facts = violation.facts();
        let mut error_range = None;
        while error_range.is_none() && self.peek().is_some() {
            let (item, bytes) = self.parse_item()?;
            error_range = if let Violation::Entities(value) | Violation::Feature(_, value) = violation {
                self.arguments
                    .iter()
                    .find(|argument| argument.0 == get_name(value))
                    .map(|argument| argument.1.clone())
            } else {
                let argument_names = || self.arguments.iter().map(|argument| &*argument.0);
                unlocated_facts.retain(|fact| {
                    let names = || fact.values.iter().map(get_name);
                    let matches_reversed =
                        self.schema[fact.relation].symmetric && names().rev().eq(argument_names());
                    item != Item::Fact(fact.relation) || !(names().eq(argument_names()) || matches_reversed)
                });
                unlocated_facts.is_empty().then_some(bytes)
            };
        }
        Ok(self.create_error(
            ErrorKind::Data,
            data.describe_violation(violation, self.schema),
            error_range.unwrap_or_default(),
        ))
    }

    fn create_error(&self, kind: ErrorKind, message: impl Into<String>, bytes: Range<usize>) -> Error {
        Error::new(kind, message).with_span(self.source.create_span(bytes))
    }

    fn peek(&mut self) -> Option<Result<Token, ()>> {
        self.tokens.peek().map(|(token, _)| *token)
    }

    #[inline]
    fn expect_token(&mut self, kinds: &[Token], description: &str) -> Result<(Token, Range<usize>)> {
        let end = self.source.text.len();
        match self.tokens.next().unwrap_or((Err(()), end..end)) {
            (Ok(token), bytes) if kinds.contains(&token) => Ok((token, bytes)),
            (_, bytes) => Err(self.create_error(ErrorKind::Syntax, format!("expected {description}"), bytes).with_help(
                "facts look like `Pays(a, b)`; put a name in double quotes unless it is an identifier or an integer",
            )),
        }
    }

    fn parse_value_name(&mut self) -> Result<()> {
        let (token, bytes) = self.expect_token(&[Token::Word, Token::Quoted], "the name of a value")?;
        let text = &self.source.text[bytes.clone()];
        let name = match token {
            Token::Quoted if !text.contains(|c| c == '\\' || c < ' ') => {
                Cow::Borrowed(&text[1..text.len() - 1])
            }
            Token::Quoted => Cow::Owned(serde_json::from_str(text).map_err(|_| {
                self.create_error(ErrorKind::Syntax, "bad escape in a name", bytes.clone())
                    .with_help(r"write `\` as `\\`")
            })?),
            _ => Cow::Borrowed(text),
        };
        self.arguments.push((name, bytes));
        Ok(())
    }

    /// Parses the next item, and returns it with its byte range.
    fn parse_item(&mut self) -> Result<(Item, Range<usize>)> {
        self.arguments.clear();
        let (_, name_range) =
            self.expect_token(&[Token::Word, Token::Backticked], "a fact, `value` or `root`")?;
        let word = self.source.text[name_range.clone()].trim_matches('`');
        if self.peek() == Some(Ok(Token::OpenParenthesis)) || !matches!(word, "value" | "root") {
            return match self.schema.find_feature(word) {
                Some(feature) => self.parse_feature(feature, name_range),
                None => self.parse_fact(word, name_range),
            };
        }
        self.parse_value_name()?;
        let name = &self.arguments[0].0;
        if word == "root"
            && self.root.replace(name.clone()).is_some_and(|previous_root| previous_root != *name)
        {
            return Err(self.create_error(ErrorKind::Data, "a second root", name_range));
        }
        Ok((if word == "root" { Item::Root } else { Item::Value }, name_range))
    }

    fn parse_feature(&mut self, feature: Feature, name_range: Range<usize>) -> Result<(Item, Range<usize>)> {
        let add_help = |error: Error| {
            error.with_help("features look like `age(a) = 31.5`, `share(a) = 1/3` or `f(a) = [0.5, -1]`")
        };
        let bytes = name_range.start..self.parse_assignment().map_err(add_help)?;
        match self.schema[feature].find_row_error(&self.coordinates) {
            Some(message) => Err(self.create_error(ErrorKind::Data, message, bytes)),
            None => Ok((Item::Feature(feature), bytes)),
        }
    }

    /// Parses `(value) = coordinates`, and returns the byte offset of its end.
    fn parse_assignment(&mut self) -> Result<usize> {
        self.coordinates.clear();
        self.expect_token(&[Token::OpenParenthesis], "`(`")?;
        self.parse_value_name()?;
        self.expect_token(&[Token::CloseParenthesis], "`)`")?;
        self.expect_token(&[Token::Equals], "`=`")?;
        if self.tokens.next_if(|(token, _)| *token == Ok(Token::OpenBracket)).is_none() {
            return self.parse_number();
        }
        loop {
            self.parse_number()?;
            if let (Token::CloseBracket, close) =
                self.expect_token(&[Token::Comma, Token::CloseBracket], "`,` or `]`")?
            {
                return Ok(close.end);
            }
        }
    }

    fn parse_number(&mut self) -> Result<usize> {
        let (_, bytes) = self.expect_token(&[Token::Word, Token::Number], "a number")?;
        let feature_value = FeatureValue::parse(&self.source.text[bytes.clone()]);
        self.coordinates.push(
            feature_value
                .ok_or_else(|| self.create_error(ErrorKind::Syntax, "expected a number", bytes.clone()))?,
        );
        Ok(bytes.end)
    }

    fn parse_fact(&mut self, name: &'a str, name_range: Range<usize>) -> Result<(Item, Range<usize>)> {
        self.expect_token(&[Token::OpenParenthesis], "`(`")?;
        let cached = self
            .cached_relation
            .and_then(|(cached_name, relation)| (cached_name == name).then_some(relation));
        let Some(relation) = cached.or_else(|| self.schema.find_relation(name)) else {
            let relation_names =
                self.schema.relations().map(|relation| &self.schema[relation].name).take(20).join(", ");
            let error =
                self.create_error(ErrorKind::Name, format!("no relation `{name}` is declared"), name_range);
            return Err(error.with_help(format!("the relations are: {relation_names}")));
        };
        self.cached_relation = Some((name, relation));
        let bytes = loop {
            self.parse_value_name()?;
            if let (Token::CloseParenthesis, close) =
                self.expect_token(&[Token::Comma, Token::CloseParenthesis], "`,` or `)`")?
            {
                break name_range.start..close.end;
            }
        };
        let arity = self.schema[relation].arity();
        if self.arguments.len() != arity {
            let message = format!("`{name}` takes {arity} values, not {}", self.arguments.len());
            return Err(self.create_error(ErrorKind::Data, message, bytes));
        }
        Ok((Item::Fact(relation), bytes))
    }
}
