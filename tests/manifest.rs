//! Reading manifests, and running their checks.

use std::time::Duration;

use crate::command::TestDirectory;
use dhncheck::{Bounds, EngineKind, Kind, Manifest, Result, Verdict, Workspace};

fn parse_manifest(text: &str) -> (TestDirectory, Result<Manifest>) {
    let directory = TestDirectory::with_files(&[
        ("dhncheck.toml", text),
        ("schema.dhn", "relation E(a, b)\nrelation P(id)\nassume forall x { not E(x, x) }"),
        ("no-p.dhn", "import \"schema.dhn\"\nassume forall x { not P(x) }"),
        ("p.dhn", "import \"schema.dhn\"\naccept(x) = P(x)"),
        ("redeclares.dhn", "relation P(id)\naccept(x) = P(x)"),
        ("assumes.dhn", "import \"schema.dhn\"\nassume forall x { not P(x) }\naccept(x) = P(x)"),
        ("imports.dhn", "import \"no-p.dhn\"\naccept(x) = P(x)"),
        ("declares.dhn", "import \"schema.dhn\"\nentity A\naccept(x) = not A(x)"),
    ]);
    let manifest = Manifest::read(directory.path("dhncheck.toml"));
    (directory, manifest)
}

#[test]
fn check_overrides_defaults_and_appends_assumptions() {
    let (directory, manifest) = parse_manifest(
        "timeout = 5\nmax-degree = 2\nactive-domain = true\nassume = ['a']\nseed = 7
         [[check]]\nempty = 'm'
         [[check]]\nname = 'second'\nsubsumes = ['m', 'n']\nassume = ['b']\nmax-degree = 3\nmax-size = 9
         active-domain = false\ntimeout = 0.5\nengine = 'ball'\njobs = 3\nseed = 1
         [[check]]\nempty = 'm'",
    );
    let [first, second, third] = &manifest.unwrap().checks[..] else { panic!("expected three checks") };
    assert_eq!([&first.name, &second.name, &third.name], ["empty m", "second", "empty m (check 3)"]);
    assert_eq!(first.options.bounds, Bounds { max_degree: Some(2), max_size: None, active_domain: true });
    assert_eq!((first.options.timeout, first.options.seed), (Duration::from_secs(5), 7));
    assert_eq!(second.kind, Kind::Subsumes);
    assert_eq!(second.files, [directory.path("m"), directory.path("n")]);
    assert_eq!(second.assume, [directory.path("a"), directory.path("b")]);
    let options = &second.options;
    assert_eq!(options.bounds, Bounds { max_degree: Some(3), max_size: Some(9), active_domain: false });
    assert_eq!(options.timeout, Duration::from_millis(500));
    assert_eq!((options.engine, options.jobs, options.seed), (Some(EngineKind::Ball), 3, 1));
}

#[test]
fn a_invalid_manifest_is_rejected_at_its_line() {
    for (text, line, message) in [
        ("", 1, "no checks"),
        ("check = []", 1, "no checks"),
        ("seed = 1\n[[check", 2, ""),
        ("seed = 1\nmax_degree = 2\n[[check]]\nempty = 'm'", 2, "unknown field `max_degree`"),
        ("[[check]]\nempty = 'm'\nwitness = 'w'", 3, "unknown field `witness`"),
        ("seed = 1\nempty = 'm'", 2, "belongs to a check"),
        ("[[check]]\nempty = 'm'\nschema = 's'", 3, "belongs to the whole manifest"),
        ("seed = 1\n[[check]]\nname = 'a'", 2, "no question"),
        ("[[check]]\nnonempty = 'm'\nempty = 'm'", 3, "a second question"),
        ("[[check]]\nsubsumes = ['a', 'b', 'c']", 2, "takes two files"),
        ("[[check]]\nempty = ''", 2, "expected the path"),
        ("[[check]]\nempty = 'm'\nname = 'a'\n[[check]]\nempty = 'n'\nname = 'a'", 6, "two checks"),
        ("[[check]]\nempty = 'm'\ntimeout = nan", 3, "above 0"),
        ("[[check]]\nempty = 'm'\nmax-size = 0", 3, "nonzero"),
        ("[[check]]\nempty = 'm'\nmax-degree = -1", 3, "invalid value"),
        ("[[check]]\nempty = 'm'\nengine = 'fast'", 3, "no such engine"),
    ] {
        let error = parse_manifest(text).1.unwrap_err();
        assert!(error.to_string().contains(message), "{text}\n{error}");
        assert_eq!(error.span().unwrap().compute_line_and_column().0, line, "{text}\n{error}");
    }
}

#[test]
fn with_a_schema_a_model_cannot_narrow_the_question() {
    let run = |header: &str, file: &str| {
        let (_directory, manifest) = parse_manifest(&format!("{header}\n[[check]]\nempty = '{file}'"));
        manifest.unwrap().checks[0].run(&mut Workspace::new()).map(|answer| answer.verdict)
    };
    let schema = "schema = 'schema.dhn'";
    assert_eq!(run(schema, "p.dhn").unwrap(), Verdict::Fails);
    assert_eq!(run(schema, "redeclares.dhn").unwrap(), Verdict::Fails);
    assert!(run("", "assumes.dhn").unwrap_err().message().contains("narrows the scope"));
    assert_eq!(run(&format!("{schema}\nassume = ['no-p.dhn']"), "imports.dhn").unwrap(), Verdict::Holds);
    for (file, expected_location) in [
        ("assumes.dhn", "assumes.dhn:2:1"),
        ("imports.dhn", "no-p.dhn:2:1"),
        ("declares.dhn", "declares.dhn:2:8"),
    ] {
        let error = run(schema, file).unwrap_err();
        assert!(error.span().unwrap().to_string().ends_with(expected_location), "{error}");
    }
}

#[test]
fn preloaded_model_cannot_bypass_the_schema_restriction() {
    let (directory, manifest) = parse_manifest("schema = 'schema.dhn'\n[[check]]\nempty = 'assumes.dhn'");
    let mut workspace = Workspace::new();
    workspace.load(directory.path("assumes.dhn")).unwrap();
    assert!(manifest.unwrap().checks[0].run(&mut workspace).is_err());
}
