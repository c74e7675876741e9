//! Parsers for options whose values are the variants of an enum of the library, which does not depend on clap.

use std::str::FromStr;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use strum::{EnumMessage, ParseError, VariantArray};

/// An enum whose variants have names.
pub trait Choice: VariantArray + FromStr<Err = ParseError> + Into<&'static str> + Copy + Send + Sync {}

impl<T: VariantArray + FromStr<Err = ParseError> + Into<&'static str> + Copy + Send + Sync> Choice for T {}

/// Accepts the name of each variant, which `--help` lists.
pub fn parse_choice<T: Choice>() -> impl TypedValueParser<Value = T> {
    build_parser(|_| None)
}

/// Like [`parse_choice`], but `--help` also shows the documentation of each variant.
pub fn parse_documented_choice<T: Choice + EnumMessage>() -> impl TypedValueParser<Value = T> {
    build_parser(T::get_documentation)
}

fn build_parser<T: Choice>(get_help: fn(&T) -> Option<&'static str>) -> impl TypedValueParser<Value = T> {
    let to_possible_value = |variant: &T| {
        let value = PossibleValue::new(Into::<&str>::into(*variant));
        match get_help(variant) {
            Some(help) => value.help(help),
            None => value,
        }
    };
    PossibleValuesParser::new(T::VARIANTS.iter().map(to_possible_value)).try_map(|name| name.parse::<T>())
}
