name: dhncheck
description: Prove the properties of a dhncheck.toml for all databases, or show a counterexample

inputs:
  manifest:
    description: The manifest, or the folder that holds a dhncheck.toml
    default: dhncheck.toml
  shard:
    description: The part of the checks to run, as I/N
    default: 1/1
  arguments:
    description: Further options of `dhncheck check`, separated by spaces or lines and quoted as in a shell
    default: ""

runs:
  using: composite
  steps:
    - id: source
      shell: bash
      env:
        MANIFEST: ${{ inputs.manifest }}
        SHARD: ${{ inputs.shard }}
      run: |
        cd "$GITHUB_ACTION_PATH"
        # The program is linked with Z3, so another version of that needs another build.
        z3=$(scripts/setup pkg-config --modversion z3) || z3=unknown
        hash=$({ echo "$z3"; find Cargo.* build.rs crates grammar src -type f | sort | xargs cat; } | git hash-object --stdin)
        echo "key=${ImageOS:-$RUNNER_OS}-$RUNNER_ARCH-$hash" >> "$GITHUB_OUTPUT"
        # A cache key may not hold a comma, and a path may.
        echo "checks=$(echo "$MANIFEST $SHARD" | git hash-object --stdin)" >> "$GITHUB_OUTPUT"
        echo "rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)" >> "$GITHUB_OUTPUT"
    - id: program
      uses: actions/cache/restore@v6
      with:
        path: ${{ runner.temp }}/dhncheck
        key: dhncheck-program-${{ steps.source.outputs.key }}
    - if: steps.program.outputs.cache-hit != 'true'
      shell: bash
      env:
        # This overrides a rust-toolchain.toml of the repository that is checked.
        RUSTUP_TOOLCHAIN: ${{ steps.source.outputs.rust }}
      run: |
        cd "$GITHUB_ACTION_PATH"
        if command -v rustup >/dev/null; then rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update; fi
        scripts/setup cargo install --locked --path . --root "$RUNNER_TEMP/dhncheck"
    # The caches are saved in steps of their own, so that a red gate keeps them too.
    - if: steps.program.outputs.cache-hit != 'true'
      uses: actions/cache/save@v6
      with:
        path: ${{ runner.temp }}/dhncheck
        key: ${{ steps.program.outputs.cache-primary-key }}
    - id: answers
      uses: actions/cache/restore@v6
      with:
        path: ${{ runner.temp }}/dhncheck-answers
        key: dhncheck-answers-${{ steps.source.outputs.checks }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: dhncheck-answers-${{ steps.source.outputs.checks }}-
    - shell: bash
      env:
        MANIFEST: ${{ inputs.manifest }}
        SHARD: ${{ inputs.shard }}
        ARGUMENTS: ${{ inputs.arguments }}
      run: |
        words=$(xargs printf '%s\n' <<< "$ARGUMENTS")
        further=()
        while read -r word; do [[ -z $word ]] || further+=("$word"); done <<< "$words"
        "$GITHUB_ACTION_PATH/scripts/setup" "$RUNNER_TEMP/dhncheck/bin/dhncheck" check "$MANIFEST" \
          --github --shard "$SHARD" --cache "$RUNNER_TEMP/dhncheck-answers" "${further[@]}"
    - if: always() && steps.answers.outcome == 'success'
      uses: actions/cache/save@v6
      with:
        path: ${{ runner.temp }}/dhncheck-answers
        key: ${{ steps.answers.outputs.cache-primary-key }}
