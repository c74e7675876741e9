//! The checker must reject every certificate of a false claim, even one with a forged fingerprint.

use dhncheck::{Bounds, Certificate, CertificateError, Options, Question};
use fastrand::Rng;
use rayon::prelude::*;
use serde_json::Value;

use super::case::TestCase;
use super::differential::generate_case;
use super::get_seeds;

/// The number of shrunk variants that are tried for each true claim.
const VARIANT_COUNT: usize = 6;
/// The number of mutated certificates that are tried for each variant.
const MUTATION_COUNT: usize = 12;

/// Changes one number in `value`, or removes, duplicates or swaps one element of an array.
pub fn mutate_json(value: &mut Value, rng: &mut Rng) {
    match value {
        Value::Number(number) => {
            let old = number.as_i64().unwrap_or(0);
            *value = [old + 1, old - 1, old ^ 1, -old, 0, old + 2, 1 << 40][rng.usize(..7)].into();
        }
        Value::Array(list) if !list.is_empty() => {
            let (index, other) = (rng.usize(..list.len()), rng.usize(..list.len()));
            match rng.u8(..10) {
                0 => drop(list.remove(index)),
                1 => list.insert(other, list[index].clone()),
                2 => list.swap(index, other),
                _ => mutate_json(&mut list[index], rng),
            }
        }
        Value::Object(fields) => {
            let index = rng.usize(..fields.len());
            fields.values_mut().skip(index).take(1).for_each(|field| mutate_json(field, rng));
        }
        _ => {}
    }
}

/// If `case` has a certificate, adapts it to similar false claims. Returns the number of forgeries that were rejected.
fn count_rejected_forgeries(case: &TestCase) -> Result<usize, String> {
    let Some(certificate) = case.to_query().make_certificate()? else { return Ok(0) };
    if case.has_small_witness() {
        return Err("a false claim has a certificate".into());
    }
    let (mut rng, mut rejected_count) = (Rng::with_seed(case.seed), 0);
    let Bounds { max_degree, max_size, .. } = case.bounds;
    let looser = Bounds {
        max_degree: max_degree.map(|limit| limit + 1),
        max_size: max_size.map(|limit| limit + 1),
        active_domain: false,
    };
    let largest = Bounds { max_degree: Some(usize::MAX), ..Bounds::default() };
    let wider = [looser, largest, Bounds::default()].map(|bounds| TestCase { bounds, ..case.clone() });
    let variants = wider.into_iter().chain(rng.choose_multiple(case.shrink(), VARIANT_COUNT));
    for other in variants {
        let query = other.to_query();
        let Some((workspace, classifier)) = query.load().ok().filter(|_| other.has_small_witness()) else {
            continue;
        };
        let (question, options) = (Question::Empty(&classifier), query.build_options());
        let fingerprint_options = Options { bounds: options.bounds, ..Options::default() };
        let mut forged = serde_json::to_value(&certificate).unwrap();
        forged["fingerprint"] =
            Certificate::compute_fingerprint(&workspace, question, &fingerprint_options).unwrap().into();
        for round in 0..MUTATION_COUNT {
            let mut mutated = forged.clone();
            (0..round % 3).for_each(|_| mutate_json(&mut mutated["evidence"], &mut rng));
            let Ok(forgery) = serde_json::from_value::<Certificate>(mutated.clone()) else { continue };
            match forgery.verify(&workspace, question, &options) {
                Ok(()) => {
                    return Err(format!("{mutated}\nwas accepted for {:?}\n{}", query.bounds, query.text));
                }
                // An exhausted budget is not a rejection.
                Err(CertificateError::Incomplete(_)) => {}
                Err(_) => rejected_count += 1,
            }
        }
    }
    Ok(rejected_count)
}

#[test]
fn forged_certificates_of_false_claims_are_rejected() {
    let rejected_count: usize = get_seeds(1_500)
        .into_par_iter()
        .map(|seed| generate_case(seed).check_or_shrink(count_rejected_forgeries))
        .sum();
    println!("{rejected_count} forgeries were rejected");
    assert!(rejected_count >= get_seeds(1_500).count(), "only {rejected_count} forgeries were rejected");
}
