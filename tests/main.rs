//! The tests that use dhncheck from outside, as a library or as a command. `command` and `sqlite` are their helpers.

mod bounds;
mod cli;
mod command;
mod data;
mod diff;
mod docs;
mod faults;
mod features;
mod float32;
mod gate;
mod generator;
mod habits;
mod index;
mod labels;
mod manifest;
mod new;
mod properties;
mod reductions;
mod reports;
mod shorthand;
mod shrinking;
mod sql;
mod sqlite;
mod tables;
mod train;
mod translate;
