//! Reading a manifest: a TOML file that lists the properties to check.

mod table;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use dhncheck_core::query::Bounds;
use dhncheck_solve::{EngineKind, Options};
use itertools::Itertools;
use strum::VariantArray;
use toml::Spanned;

use self::table::{Names, Table};
use crate::check::{CertificatePolicy, Check, Kind};
use crate::data_options::DataOptions;
use crate::error::{Error, ErrorKind, Result, Source};
use crate::robustness::RobustnessOptions;

/// The default of the key `certificate-directory`.
const DEFAULT_CERTIFICATE_DIRECTORY: &str = "certificates";

/// The checks of a manifest.
#[derive(Clone, Debug)]
pub struct Manifest {
    /// The checks in file order, with top-level defaults applied. There is at least one, and their names are unique.
    pub checks: Vec<Check>,
    /// The wall-clock timeout of all checks together.
    pub total_timeout: Option<Duration>,
}

impl Manifest {
    /// The default file name of a manifest.
    pub const FILE_NAME: &str = "dhncheck.toml";

    /// Reads the manifest at `path`. The paths in it are resolved against its directory, but not opened.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        ManifestParser { source: Source::read(path.as_ref())? }.parse_manifest()
    }
}

struct ManifestParser {
    source: Arc<Source>,
}

impl ManifestParser {
    fn build_error(&self, message: impl Into<String>, span: Range<usize>) -> Error {
        Error::new(ErrorKind::Syntax, message).with_span(self.source.create_span(span))
    }

    fn parse_manifest(&self) -> Result<Manifest> {
        let top_level: Table = toml::from_str(&self.source.text)
            .map_err(|error| self.build_error(error.message(), error.span().unwrap_or_default()))?;
        let question_span = top_level.list_questions().first().map(|(_, files)| files.span());
        let check_key = top_level.name.as_ref().or(top_level.certificate.as_ref());
        if let Some(span) = question_span.or(check_key.map(Spanned::span)).or(top_level.find_data_key()) {
            return Err(self
                .build_error("this key belongs to a check", span)
                .with_help("put `[[check]]` above it"));
        }
        let tables = top_level.check.as_ref().map_or(&[][..], |tables| tables.get_ref());
        if tables.is_empty() {
            return Err(self.build_error("the manifest has no checks", 0..0).with_help(
                "add a line `[[check]]`, and under it a question such as `empty = \"model.dhn\"`",
            ));
        }
        let names = tables.iter().filter_map(|table| table.get_ref().name.as_ref()).collect_vec();
        if let Some(blank) = names.iter().find(|name| name.get_ref().trim().is_empty()) {
            return Err(self.build_error("the `name` of a check is empty", blank.span()));
        }
        if let Some(duplicate) = names.iter().duplicates_by(|name| name.get_ref()).next() {
            let message = format!("two checks have the name `{}`", duplicate.get_ref());
            return Err(self.build_error(message, duplicate.span()));
        }

        let mut used_names = names.iter().map(|name| name.get_ref().clone()).collect_vec();
        let mut checks = Vec::new();
        for (number, table) in (1..).zip(tables) {
            let mut check = self.parse_check(&top_level, table)?;
            if table.get_ref().name.is_none() {
                // Generated names collide if the same question is asked in different scopes.
                while used_names.contains(&check.name) {
                    check.name += &format!(" (check {number})");
                }
                used_names.push(check.name.clone());
            }
            check.certificate = self.parse_certificate_policy(&top_level, table.get_ref(), &check)?;
            if checks.iter().any(|other: &Check| other.certificate.path == check.certificate.path) {
                let message =
                    format!("two checks have the certificate `{}`", check.certificate.path.display());
                return Err(self.build_error(message, table.span()));
            }
            checks.push(check);
        }
        Ok(Manifest {
            checks,
            total_timeout: top_level
                .total_timeout
                .as_ref()
                .map(|limit| self.parse_timeout(limit))
                .transpose()?,
        })
    }

    fn parse_check(&self, top_level: &Table, table: &Spanned<Table>) -> Result<Check> {
        let header_span = table.span();
        let table = table.get_ref();
        let schema_span = table.schema.as_ref().map(Spanned::span);
        if let Some(span) = schema_span
            .or(table.total_timeout.as_ref().map(Spanned::span))
            .or(table.certificate_directory.as_ref().map(Spanned::span))
            .or(table.check.as_ref().map(Spanned::span))
        {
            return Err(self
                .build_error("this key belongs to the whole manifest", span)
                .with_help("move it above the first `[[check]]`"));
        }
        let help =
            "give each check exactly one of `empty`, `nonempty`, `subsumes`, `equivalent` and `robust`";
        let questions = table.list_questions();
        let (kind, files) = match &questions[..] {
            [] => return Err(self.build_error("this check asks no question", header_span).with_help(help)),
            [(kind @ (Kind::Subsumes | Kind::Equivalent), files)] if files.get_ref().len() != 2 => {
                let message = format!("`{kind}` takes two files; found {}", files.get_ref().len());
                return Err(self.build_error(message, files.span()));
            }
            [(kind, files)] => (*kind, *files.get_ref()),
            [(first_kind, _), (second_kind, second_files), ..] => {
                let message =
                    format!("this check has a second question, `{second_kind}`, after `{first_kind}`");
                return Err(self.build_error(message, second_files.span()).with_help(help));
            }
        };
        let options = self.parse_options(table, self.parse_options(top_level, Options::default())?)?;
        let default_name = || format!("{kind} {}", files.iter().map(Spanned::get_ref).join(" "));
        let data = self.parse_data_options(top_level, table)?;
        data.validate().map_err(|error| error.with_span(self.source.create_span(header_span.clone())))?;
        if kind == Kind::Robust && data.data.is_none() {
            return Err(self.build_error("`robust` needs the key `data`", header_span));
        }
        Ok(Check {
            data,
            robustness: self.parse_robustness_options(kind, table)?,
            name: table.name.as_ref().map_or_else(default_name, |name| name.get_ref().clone()),
            span: Some(self.source.create_span(header_span)),
            kind,
            files: files.iter().map(|file| self.resolve_path(file)).try_collect()?,
            assume: top_level
                .assume
                .iter()
                .chain(&table.assume)
                .map(|file| self.resolve_path(file))
                .try_collect()?,
            schema: top_level.schema.as_ref().map(|file| self.resolve_path(file)).transpose()?,
            allow_vacuous: table.allow_vacuous.or(top_level.allow_vacuous).unwrap_or(false),
            certificate: CertificatePolicy::default(),
            options,
        })
    }

    /// A top-level `hint` applies to the checks that have no `data`.
    fn parse_data_options(&self, top_level: &Table, table: &Table) -> Result<DataOptions> {
        let resolve_data_path = |path: &Spanned<String>| match path.get_ref().is_empty() {
            true => Err(self.build_error("expected the path of a database", path.span())),
            false => self.resolve_path(path),
        };
        let hint = table.hint.as_ref().or(top_level.hint.as_ref().filter(|_| table.data.is_none()));
        let list_names = |names: &Option<Spanned<Names>>| {
            names.as_ref().map_or_default(|names| names.get_ref().to_strings())
        };
        Ok(DataOptions {
            data: table.data.as_ref().map(resolve_data_path).transpose()?,
            hint: hint.map(resolve_data_path).transpose()?,
            at: list_names(&table.at),
            edits: table.edits.as_ref().map(|limit| *limit.get_ref()),
            edits_per_value: table.edits_per_value.as_ref().map(|limit| *limit.get_ref()),
            insert: list_names(&table.insert),
            delete: list_names(&table.delete),
            noise: table.noise.as_ref().map_or_default(|noise| noise.get_ref().to_strings()),
        })
    }

    fn parse_robustness_options(&self, kind: Kind, table: &Table) -> Result<RobustnessOptions> {
        let key_span =
            table.at_least.as_ref().map(Spanned::span).or(table.radius.as_ref().map(Spanned::span));
        if let Some(span) = key_span.filter(|_| kind != Kind::Robust) {
            return Err(self.build_error("this key belongs to a `robust` check", span));
        }
        let parse_share = |share: &Spanned<f64>| {
            RobustnessOptions::validate_share(*share.get_ref())
                .map_err(|message| self.build_error(message, share.span()))
        };
        let defaults = RobustnessOptions::default();
        Ok(RobustnessOptions {
            min_share: table.at_least.as_ref().map_or(Ok(defaults.min_share), parse_share)?,
            computes_radii: table.radius.as_ref().is_some_and(|radius| *radius.get_ref()),
            ..defaults
        })
    }

    /// The default path is derived from the name of `check`, which must be final.
    fn parse_certificate_policy(
        &self,
        top_level: &Table,
        table: &Table,
        check: &Check,
    ) -> Result<CertificatePolicy> {
        let manifest_directory = self.source.path.parent().unwrap_or(Path::new(""));
        let path = match &table.certificate {
            Some(file) if file.get_ref().is_empty() => {
                return Err(self.build_error("expected the path of a certificate file", file.span()));
            }
            Some(file) => manifest_directory.join(file.get_ref()),
            None => {
                let directory = top_level.certificate_directory.as_ref();
                let directory =
                    directory.map_or(DEFAULT_CERTIFICATE_DIRECTORY, |directory| directory.get_ref());
                manifest_directory.join(directory).join(check.build_file_stem() + ".json")
            }
        };
        Ok(CertificatePolicy {
            path,
            is_written: table.write_certificate.or(top_level.write_certificate).unwrap_or(false),
            is_required: table.require_certificate.or(top_level.require_certificate).unwrap_or(false),
        })
    }

    /// Returns `defaults`, overridden by the keys that `table` sets.
    fn parse_options(&self, table: &Table, defaults: Options) -> Result<Options> {
        let parse_engine = |name: &Spanned<String>| {
            name.get_ref().parse::<EngineKind>().map_err(|_| {
                self.build_error(format!("there is no such engine: `{}`", name.get_ref()), name.span())
                    .with_help(format!("the engines are {}", EngineKind::VARIANTS.iter().join(", ")))
            })
        };
        let float32 = table.float32.as_ref().map(|float32| *float32.get_ref());
        if let (Some(key), Some(true), Some(true)) = (&table.float32, float32, table.exact) {
            return Err(self.build_error("`float32` and `exact` exclude each other", key.span()));
        }
        Ok(Options {
            bounds: Bounds {
                max_degree: table.max_degree.map(|limit| limit as usize).or(defaults.bounds.max_degree),
                max_size: table.max_size.map(|limit| limit.get() as usize).or(defaults.bounds.max_size),
                active_domain: table.active_domain.unwrap_or(defaults.bounds.active_domain),
            },
            timeout: table
                .timeout
                .as_ref()
                .map_or(Ok(defaults.timeout), |limit| self.parse_timeout(limit))?,
            max_ticks: table.max_ticks.or(defaults.max_ticks),
            cancellation: defaults.cancellation,
            engine: table.engine.as_ref().map(parse_engine).transpose()?.or(defaults.engine),
            jobs: table.jobs.map_or(defaults.jobs, usize::from),
            seed: table.seed.unwrap_or(defaults.seed),
            // Setting `float32` or `exact` to true in a check overrides the other key at the top level.
            float32: float32.unwrap_or(defaults.float32 && table.exact != Some(true)),
            exact: table.exact.unwrap_or(defaults.exact && float32 != Some(true)),
            ..Options::default()
        })
    }

    fn parse_timeout(&self, seconds: &Spanned<f64>) -> Result<Duration> {
        Options::parse_timeout(*seconds.get_ref())
            .map_err(|message| self.build_error(message, seconds.span()))
    }

    fn resolve_path(&self, file: &Spanned<String>) -> Result<PathBuf> {
        if file.get_ref().is_empty() {
            return Err(self.build_error("expected the path of a `.dhn` file", file.span()));
        }
        Ok(self.source.path.parent().unwrap_or(Path::new("")).join(file.get_ref()))
    }
}
