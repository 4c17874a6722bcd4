name: detector check
description: Finds what AWS would refuse in an IAM change, and which recent calls it would break.

inputs:
  files:
    description: Plans as JSON, manifests, templates, policies or folders, one a line.
    required: true
  base:
    description: The manifests or templates from before the change. By default, `files` at the pull request's base.
  stack:
    description: A template's stack, by which the names that CloudFormation generates are found.
  against:
    description: CloudTrail events to replay, as files, folders or s3://bucket/prefix, one a line.
  since:
    description: How far back to replay, such as 30d.
  from:
    description: What is in place, as events or the account's authorization details, one a line.
  url:
    description: Or a running detector to ask for that, and for the calls in use. Give its token as DETECTOR_TOKEN in `env`.
  account:
    description: The account's id, where the change names none.
  suppressions:
    description: A file of accepted findings, each with a reason.
  source:
    description: The folder of a plan's .tf files, if they are not beside it.
  fail-on:
    description: The least level that fails the step, error or warning.
    default: error

outputs:
  sarif:
    description: The path of the results as SARIF, for code scanning.
    value: ${{ steps.check.outputs.sarif }}
  markdown:
    description: The path of the results as Markdown, for a comment.
    value: ${{ steps.check.outputs.markdown }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.13"
        update-environment: false

    - id: install
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        UV_PROJECT_ENVIRONMENT: ${{ runner.temp }}/detector
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/detector-uv"
        "$RUNNER_TEMP/detector-uv/bin/pip" install --quiet --disable-pip-version-check uv
        "$RUNNER_TEMP/detector-uv/bin/uv" sync --quiet --locked --no-dev --no-editable \
          --python "$PYTHON" --project "$GITHUB_ACTION_PATH"

    # Only the paths that are checked are copied: anything else in the base would count as deleted.
    - id: base
      shell: bash
      env:
        FILES: ${{ inputs.files }}
        COMMIT: ${{ !inputs.base && github.event.pull_request.base.sha || '' }}
      run: |
        base="$RUNNER_TEMP/detector-base"
        rm -rf "$base"
        if [ -z "$COMMIT" ]; then exit 0; fi
        if ! git cat-file -e "$COMMIT" 2> /dev/null && ! git fetch --quiet --depth=1 origin "$COMMIT"; then
          echo "::warning title=No base::The pull request's base could not be fetched, so deleted resources are not seen."
          exit 0
        fi
        mkdir "$base"
        while read -r path; do
          if [ -n "$path" ] && git cat-file -e "$COMMIT:./$path" 2> /dev/null; then
            git --literal-pathspecs archive "$COMMIT" -- "$path" | tar -x -C "$base"
          fi
        done <<< "$FILES"

    # Inputs reach the script through the environment, so that none is read as shell code.
    - id: check
      shell: bash
      env:
        FILES: ${{ inputs.files }}
        BASE: ${{ inputs.base }}
        STACK: ${{ inputs.stack }}
        AGAINST: ${{ inputs.against }}
        SINCE: ${{ inputs.since }}
        FROM: ${{ inputs.from }}
        URL: ${{ inputs.url }}
        ACCOUNT: ${{ inputs.account }}
        SUPPRESSIONS: ${{ inputs.suppressions }}
        SOURCE: ${{ inputs.source }}
        FAIL_ON: ${{ inputs.fail-on }}
      run: |
        results=$(mktemp -d "$RUNNER_TEMP/detector-check.XXXXXX")
        args=(--fail-on-empty --format github --save "sarif=$results/check.sarif" --save "markdown=$results/check.md")
        add() {
          while read -r value; do
            if [ -n "$value" ]; then args+=("$1$value"); fi
          done <<< "$2"
        }
        if [ -d "$RUNNER_TEMP/detector-base" ]; then BASE="$RUNNER_TEMP/detector-base"; fi
        add --base= "$BASE"
        add --stack= "$STACK"
        add --against= "$AGAINST"
        add --since= "$SINCE"
        add --from= "$FROM"
        add --url= "$URL"
        add --account= "$ACCOUNT"
        add --suppressions= "$SUPPRESSIONS"
        add --source= "$SOURCE"
        add --fail-on= "$FAIL_ON"
        args+=(--)
        add "" "$FILES"

        status=0
        "$RUNNER_TEMP/detector/bin/detector" check "${args[@]}" || status=$?
        if [ -f "$results/check.md" ]; then
          cat "$results/check.md" >> "$GITHUB_STEP_SUMMARY"
          printf 'sarif=%s\nmarkdown=%s\n' "$results/check.sarif" "$results/check.md" >> "$GITHUB_OUTPUT"
        fi
        exit "$status"
